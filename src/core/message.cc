#include "core/message.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace ranvier {

Error::Error(const std::string& message, Kind kind) : std::runtime_error(message), kind_(kind) {}

namespace {

std::string shortest_text_of(auto value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

}  // namespace

std::string shortest_text(float value) { return shortest_text_of(value); }
std::string shortest_text(double value) { return shortest_text_of(value); }

void detail::throw_list_too_long(int capacity) {
  fail("a shape, stride or block list has more than the limit of ", capacity, " entries");
}

std::size_t detail::index_of_name(std::span<const std::string_view> names, std::string_view text,
                                  std::string_view argument) {
  const auto found = std::ranges::find(names, text);
  if (found != names.end()) return static_cast<std::size_t>(found - names.begin());
  std::string known;
  for (const std::string_view each : names) known += concatenate(known.empty() ? "" : ", ", each);
  fail(argument, " is \"", text, "\", which is not one of: ", known);
}

}  // namespace ranvier
