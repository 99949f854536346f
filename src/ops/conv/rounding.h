#pragma once

#include "kernels/round_rows.h"
#include "ops/conv/geometry.h"

namespace ranvier::ops::conv {

/// Whether all that is left to `finisher` is to round whole pixels to a 16-bit type.
inline bool only_rounds(const loops::Finisher& finisher) {
  const Layout& output = finisher.output();
  return output.type != DataType::float32 && finisher.passes() == 0 && !output.blocked() &&
         output.strides[channel_dim] == 1;
}

/// Does that in the finisher's place, to a few pixels at a time. A whole box of sums would leave L1
/// before it was rounded, which costs as much as a dozen steps of a product.
class Rounding {
 public:
  /// The most pixels at a time.
  static constexpr Index max_rows = 240;

  Rounding() = default;
  Rounding(const loops::Finisher& finisher, Isa isa)
      : kernel_(only_rounds(finisher) ? kernels::round_rows_kernel(isa, finisher.output().type)
                                      : nullptr) {}

  /// False if the finisher must run.
  explicit operator bool() const { return kernel_ != nullptr; }

  /// The floats between the sums of neighbouring pixels.
  static Index stride(Index columns) { return round_up(columns, 16); }

  /// The same, with offsets counted from `origin` in the call's output, and `offset` further.
  Rounding at(const runtime::Call& call, const Layout& output, const Dims& origin,
              Index offset = 0) const {
    Rounding placed = *this;
    if (*this) placed.output_ = call.output<std::uint16_t>() + output.offset(origin) + offset;
    return placed;
  }

  void store(const float* sums, Index columns, const Index* offsets, Index pixels) const {
    kernel_({sums, stride(columns), pixels, columns, output_, offsets});
  }

 private:
  kernels::RoundRows kernel_ = nullptr;
  std::uint16_t* output_ = nullptr;
};

}  // namespace ranvier::ops::conv
