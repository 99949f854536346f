#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "ranvier/error.h"
#include "ranvier/inline_vector.h"

namespace ranvier::bench {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

/// Throws an `Error` made of `parts`.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

/// Always gives at least one piece.
std::vector<std::string> split(std::string_view text, char separator);

/// Sizes stop here, so that the sum of two products of them fits in 64 bits.
inline constexpr std::int64_t largest_size = (std::int64_t{1} << 31) - 1;

/// A whole number from `least` to `largest_size`. `what` names it in the error.
std::int64_t parse_size(std::string_view text, std::string_view what, std::int64_t least = 1);
float parse_real(std::string_view text, std::string_view what);

/// Between "2x3x4" and its numbers.
Dims parse_dims(std::string_view text);
std::string dims_text(const Dims& dims);

}  // namespace ranvier::bench
