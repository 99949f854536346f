#include "text.h"

#include <charconv>
#include <cmath>

namespace ranvier::bench {
namespace {

template <class Number>
bool read_number(std::string_view text, Number& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size();
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces(1);
  for (const char c : text) {
    if (c == separator) {
      pieces.emplace_back();
    } else {
      pieces.back() += c;
    }
  }
  return pieces;
}

std::int64_t parse_size(std::string_view text, std::string_view what, std::int64_t least) {
  std::int64_t value = 0;
  if (!read_number(text, value) || value < least || value > largest_size) {
    fail(what, " must be a whole number from ", least, " to ", largest_size, ", not '", text, "'");
  }
  return value;
}

float parse_real(std::string_view text, std::string_view what) {
  float value = 0;
  if (!read_number(text, value) || std::isnan(value)) {
    fail(what, " must be a number, not '", text, "'");
  }
  return value;
}

Dims parse_dims(std::string_view text) {
  const auto pieces = split(text, 'x');
  if (pieces.size() > max_rank) fail("a tensor has at most ", max_rank, " dimensions");
  Dims dims;
  for (const auto& piece : pieces) dims.push_back(parse_size(piece, "a dimension"));
  return dims;
}

std::string dims_text(const Dims& dims) {
  std::string text;
  for (const auto size : dims) text += concat(text.empty() ? "" : "x", size);
  return text;
}

}  // namespace ranvier::bench
