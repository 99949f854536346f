#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "ranvier/inline_vector.h"
#include "ranvier/names.h"

namespace ranvier {

/// One integer (`2`) or several (`{2, 1}`). Among spatial axes, a single one stands for them all.
struct PerAxis {
  Dims values;

  PerAxis() = default;
  PerAxis(std::int64_t all) : values{all} {}
  PerAxis(std::initializer_list<std::int64_t> each) : values(each) {}
  explicit PerAxis(const Dims& each) : values(each) {}

  std::int64_t operator[](int axis) const { return values[values.size() == 1 ? 0 : axis]; }
};

enum class PaddingMode : std::uint8_t {
  given,
  same,        ///< The output has ceil(input / stride) positions. An odd pad goes after.
  same_lower,  ///< The same, but an odd pad goes before.
};

template <>
struct Names<PaddingMode> {
  static constexpr std::string_view values[] = {"given", "same", "same_lower"};
};

/// `1`, `{1, 2}`, `Padding::same()` or `Padding::asymmetric({0, 0}, {1, 1})`.
struct Padding {
  PaddingMode mode = PaddingMode::given;
  PerAxis before = 0;
  PerAxis after = 0;

  Padding() = default;
  Padding(std::int64_t all) : before(all), after(all) {}
  Padding(std::initializer_list<std::int64_t> each) : before(each), after(each) {}

  static Padding asymmetric(const PerAxis& leading, const PerAxis& trailing) {
    Padding padding;
    padding.before = leading;
    padding.after = trailing;
    return padding;
  }
  static Padding same(PaddingMode which = PaddingMode::same) {
    Padding padding;
    padding.mode = which;
    return padding;
  }

  static void fields(auto& self, auto&& visit) {
    auto& [mode, before, after] = self;
    visit("mode", mode);
    visit("before", before);
    visit("after", after);
  }
};

}  // namespace ranvier
