#include "ranvier/tensor_desc.h"

#include <algorithm>
#include <cstdlib>

#include "core/integer.h"
#include "core/layout.h"
#include "core/message.h"

namespace ranvier {
namespace {

/// Returns the elements in one whole block.
Index check_shape(const Dims& shape, const Blocks& blocks) {
  // Zeros are skipped so that the other sizes are checked too.
  Index count = 1;
  for (const Index size : shape) {
    if (size < 0) fail("the shape ", shape, " has a negative size");
    count = checked_product(count, std::max<Index>(size, 1));
  }
  Index block_elements = 1;
  for (const Block& block : blocks) {
    if (block.dim < 0 || block.dim >= shape.size() || block.size < 1) {
      fail("a block of size ", block.size, " on dimension ", block.dim, " does not fit the shape ",
           shape);
    }
    block_elements = checked_product(block_elements, block.size);
  }
  return block_elements;
}

Index indices_per_step(const Blocks& blocks, int dim) {
  Index size = 1;
  for (const Block& block : blocks) size *= block.dim == dim ? block.size : 1;
  return size;
}

/// How often a dimension's stride is taken, plus one.
Index step_count(const Dims& shape, const Blocks& blocks, int dim) {
  return blocks.empty() ? shape[dim] : ceil_div(shape[dim], indices_per_step(blocks, dim));
}

Dims dense_strides(const Dims& shape, const Dims& order, const Blocks& blocks) {
  Dims strides = shape;
  Index stride = check_shape(shape, blocks);
  for (int i = order.size() - 1; i >= 0; --i) {
    const auto dim = static_cast<int>(order[i]);
    strides[dim] = stride;
    stride = checked_product(stride, std::max<Index>(step_count(shape, blocks, dim), 1));
  }
  return strides;
}

}  // namespace

TensorDesc::TensorDesc(DataType type, const Dims& shape)
    : TensorDesc(type, shape, dense_strides(shape, all_dims(shape.size()), {})) {}

TensorDesc::TensorDesc(DataType type, const Dims& shape, const Dims& strides, const Blocks& blocks)
    : type_(type), shape_(shape), strides_(strides), blocks_(blocks) {
  if (type == DataType::none || !is_known(type)) {
    fail_type("a tensor cannot have the data type ", type);
  }
  if (strides.size() != shape.size()) {
    fail("the strides ", strides, " and the shape ", shape, " differ in length");
  }
  Index span = check_shape(shape, blocks);
  element_count_ = product(shape);
  Index first = 0;
  for (int dim = 0; dim < rank(); ++dim) {
    const Index stride = checked_product(strides[dim], 1);
    const Index reach =
        checked_product(std::max<Index>(step_count(shape, blocks, dim) - 1, 0), stride);
    first += std::min<Index>(reach, 0);
    span += std::abs(reach);
  }
  if (element_count_ == 0) return;
  byte_count_ = checked_product(span, size_of(type));
  first_byte_ = first * size_of(type);
}

TensorDesc TensorDesc::channels_last(DataType type, const Dims& shape) {
  Dims order = all_dims(shape.size());
  if (order.size() > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return ordered(type, shape, order);
}

TensorDesc TensorDesc::ordered(DataType type, const Dims& shape, const Dims& order,
                               const Blocks& blocks) {
  if (!std::ranges::is_permutation(order, all_dims(shape.size()))) {
    fail("the order ", order, " does not list each dimension of the shape ", shape, " once");
  }
  return {type, shape, dense_strides(shape, order, blocks), blocks};
}

Index TensorDesc::block_size(int dim) const { return indices_per_step(blocks_, dim); }

Dims TensorDesc::padded_shape() const {
  Dims padded = shape_;
  for (const Block& block : blocks_) {
    padded[block.dim] = round_up(shape_[block.dim], block_size(block.dim));
  }
  return padded;
}

Index TensorDesc::offset(const Dims& index) const {
  Index result = 0;
  for (int dim = 0; dim < rank(); ++dim) result += offset(dim, index[dim]);
  return result;
}

Index TensorDesc::blocked_offset(int dim, Index index) const {
  return Layout(*this).offset(dim, index);
}

}  // namespace ranvier
