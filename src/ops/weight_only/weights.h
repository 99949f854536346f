#pragma once

#include "kernels/weight_only.h"
#include "loops/grid.h"
#include "ops/weight_only/weight_only.h"
#include "runtime/scratch.h"

namespace ranvier::ops::weight_only {

/// The weights, scales and zero points in the form that the kernels read. Each is read where it
/// lies if it can be, and otherwise copied, a few rows at a time.
class Weights {
 public:
  Weights(const Problem& problem, Isa isa);

  const Format& format() const { return format_; }
  const kernels::WeightOnly& kernel() const { return kernel_; }
  /// What one row takes in memory, with its scales and zero points.
  double row_bytes() const { return row_bytes_; }

  /// Reserves what `select` needs for up to `rows` rows.
  void reserve(Index rows, runtime::ScratchLayout& scratch);
  /// Has the kernels fetch the rows that come this far after those that they read.
  void fetch_ahead(Index rows) { rows_ahead_ = rows; }
  kernels::QuantizedRows select(const Call& call, loops::Range rows, std::byte* scratch) const;

 private:
  /// An input as a matrix with a row for each column of the output.
  struct Matrix {
    int input;
    Index width;
    Layout layout;
    runtime::Slot<std::byte> copy{};

    bool has_plain_rows(DataType type) const {
      return layout.type == type && !layout.blocked() && (width <= 1 || layout.strides[1] == 1);
    }
  };
  struct Rows {
    const std::byte* data;
    Index stride;  ///< In elements.
    kernels::Upcoming upcoming;
  };

  static Matrix matrix_of(const Problem& problem, int input, Index width);
  Rows read(const Call& call, const Matrix& matrix, DataType type, bool in_place, loops::Range rows,
            std::byte* scratch) const;
  kernels::GroupValues read_floats(const Call& call, const Matrix& matrix, loops::Range rows,
                                   std::byte* scratch) const;
  kernels::GroupValues read_nibbles(const Call& call, loops::Range rows, std::byte* scratch) const;

  Isa isa_;
  Format format_;
  kernels::WeightOnly kernel_;
  Matrix integers_;
  Matrix scales_;
  Matrix zero_points_;
  runtime::Slot<float> widened_nibbles_;
  double row_bytes_ = 0;
  Index rows_ahead_ = 0;
};

}  // namespace ranvier::ops::weight_only
