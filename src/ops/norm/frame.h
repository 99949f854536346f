#pragma once

#include <optional>

#include "core/layout.h"
#include "ops/norm/norm.h"

namespace ranvier::ops::norm {

/// Some of a tensor's dimensions, outermost first, counted through as if they were one.
struct Axis {
  Dims dims;  ///< None has size 1.
  Dims sizes;

  Index size() const { return product(sizes); }
  /// Its stride in `layout`, if one stride describes it. An axis of size 1 has `idle`.
  std::optional<Index> stride(const Layout& layout, Index idle) const;
  /// Gives its dimensions the strides that make it one axis with this stride.
  void lay_out(Layout& layout, Index stride) const;
};

/// A norm's tensors as a stack of matrices, whose columns follow the input's unit stride.
///
/// A line is a row or a column whose elements all have the same mean and variance: a channel of an
/// image, or what a layer norm normalizes.
struct Frame {
  Frame(const TensorDesc& input, const Norm& norm);
  /// A layer norm's as one matrix with a row for each line, whatever the input's unit stride.
  static Frame of_rows(const TensorDesc& input, const Norm& norm);

  const Axis& lines() const { return lines_are_rows ? rows : columns; }
  const Axis& along_lines() const { return lines_are_rows ? columns : rows; }

  Axis stack;
  Axis rows;
  Axis columns;
  bool lines_are_rows = true;

 private:
  Frame() = default;

  /// Deals the dimensions in `order` to the three axes.
  void arrange(const TensorDesc& input, const Norm& norm, const Dims& order, bool transposes);
};

}  // namespace ranvier::ops::norm
