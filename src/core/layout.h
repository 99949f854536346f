#pragma once

#include "core/integer.h"
#include "ranvier/tensor_desc.h"

namespace ranvier {

/// Where each element of a tensor is. Unlike a `TensorDesc` it has no shape and checks nothing, so
/// operators can reorder, insert and broadcast its dimensions freely, also while they run.
struct Layout {
  /// A block, as one digit of a dimension's index.
  struct Digit {
    int dim = 0;
    Index base = 1;
    Index stride = 0;

    bool operator==(const Digit&) const = default;
  };

  DataType type = DataType::none;
  Dims strides;
  InlineVector<Digit, 4> digits;  ///< Least significant first.

  Layout() = default;
  Layout(DataType element_type, const Dims& element_strides)
      : type(element_type), strides(element_strides) {}
  explicit Layout(const TensorDesc& desc);

  /// Dense over `shape`, with dimension `innermost` last and the others in their own order.
  static Layout dense(DataType type, const Dims& shape, int innermost);
  /// `desc` with its dimensions aligned to the right of `rank`, and stride 0 where its size is 1.
  static Layout broadcast(const TensorDesc& desc, int rank);

  /// Dimension `d` of the result is dimension `dims[d]` of this, or has stride 0 if that is -1.
  /// Dimensions that are not listed stay at index 0.
  Layout select(const Dims& dims) const;

  bool blocked() const { return !digits.empty(); }
  bool blocked(int dim) const;
  /// Whether stepping along `dim` moves at all.
  bool varies(int dim) const { return strides[dim] != 0 || blocked(dim); }

  Index offset(int dim, Index index) const {
    Index result = 0;
    for (const Digit& digit : digits) {
      if (digit.dim != dim) continue;
      result += index % digit.base * digit.stride;
      index /= digit.base;
    }
    return result + index * strides[dim];
  }
  Index offset(const Dims& index) const {
    Index result = 0;
    for (int dim = 0; dim < index.size(); ++dim) result += offset(dim, index[dim]);
    return result;
  }

  bool operator==(const Layout&) const = default;
};

/// The same choice of dimensions as `Layout::select`, for a shape: new dimensions have size 1.
Dims select(const Dims& shape, const Dims& dims);

/// 0, 1, ..., rank - 1.
Dims all_dims(int rank);

/// The dimensions of `desc` by falling stride. Ties keep their order.
Dims storage_order(const TensorDesc& desc);

}  // namespace ranvier
