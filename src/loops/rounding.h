#pragma once

#include "kernels/round_rows.h"
#include "loops/finisher.h"
#include "loops/product.h"

namespace ranvier::loops {

/// Takes a finisher's place where all that is left is its `Ending`. A tile that can does that in
/// registers, and any other is followed a few rows at a time. A whole box of sums would leave L1
/// before it was rounded, which costs as much as a dozen steps of a product.
class Rounding {
 public:
  /// The most rows at a time.
  static constexpr Index max_rows = 240;

  Rounding() = default;
  Rounding(const Finisher& finisher, Isa isa);

  /// False if the finisher must run.
  explicit operator bool() const { return kernel_ != nullptr; }
  bool in_registers(const kernels::Tile& tile) const { return *this && tile.rounds_to == type_; }

  /// The floats between the sums of neighbouring rows.
  static Index stride(Index columns) { return round_up(columns, 16); }

  /// The same, with offsets counted from `origin` in the call's output, and `offset` further.
  Rounding at(const runtime::Call& call, const Layout& output, const Dims& origin,
              Index offset = 0) const {
    if (!*this) return {};
    Rounding placed = *this;
    offset += output.offset(origin);
    placed.output_.values = call.output<std::uint16_t>() + offset;
    placed.output_.addend = ending_.addend(call, offset);
    return placed;
  }

  /// `offsets` has each row's place in the output.
  void store(const float* sums, Index columns, const Index* offsets, Index rows) const {
    kernel_({sums,
             stride(columns),
             rows,
             columns,
             {output_.values, output_.addend, offsets},
             ending_.clamp});
  }

  /// `loops::multiply` into the output, at the offsets `arguments.c_rows`. `arguments.c` is only
  /// room for the sums.
  void multiply(const kernels::Tile& tile, const Depth& depth,
                kernels::TileArguments arguments) const;

 private:
  kernels::RoundRows kernel_ = nullptr;
  DataType type_ = DataType::none;
  Finisher::Ending ending_;
  kernels::RoundedOutput output_;
};

}  // namespace ranvier::loops
