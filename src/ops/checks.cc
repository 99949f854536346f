#include "ops/checks.h"

#include <algorithm>
#include <cstdlib>

#include "core/layout.h"

namespace ranvier::ops {

DataType promoted(DataType a, DataType b) {
  if (a != b && is_floating(a) && is_floating(b)) return DataType::float32;
  return is_floating(a) || b == DataType::boolean ? a : b;
}

int checked_dim(std::string_view argument, Index dim, int rank) {
  const int count = std::max(rank, 1);
  if (dim < -count || dim >= count) {
    fail(argument, " is ", dim, ", but must be from ", -count, " to ", count - 1,
         " for a tensor of ", rank, " dimensions");
  }
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

void check_type(std::string_view argument, const TensorDesc& desc, DataType type) {
  if (desc.type() != type)
    fail_type(argument, " has the type ", desc.type(), ", but must be ", type);
}

void check_floating(std::string_view argument, const TensorDesc& desc) {
  if (!is_floating(desc.type())) {
    fail_type(argument, " has the type ", desc.type(),
              ", but must be float32, bfloat16 or float16");
  }
}

void check_8_bit(std::string_view argument, DataType type) {
  if (!is_8_bit(type)) fail_type(argument, " has the type ", type, ", but must be int8 or uint8");
}

void check_per_axis(std::string_view argument, const PerAxis& values, int rank, Index lowest) {
  if (values.values.size() != 1 && values.values.size() != rank) {
    fail(argument, " is ", values.values, ", but must have one value, or one for each of the ",
         rank, " spatial dimensions");
  }
  for (const Index value : values.values) {
    if (value < lowest) fail(argument, " is ", values.values, ", but must be at least ", lowest);
    if (value > max_size) fail(argument, " is ", values.values, ", past the limit of 2^56");
  }
}

void check_broadcasts_to(std::string_view argument, const TensorDesc& desc, const Dims& shape) {
  bool fits = desc.rank() <= shape.size();
  for (int back = 1; fits && back <= desc.rank(); ++back) {
    fits = desc.size(-back) == 1 || desc.size(-back) == shape[shape.size() - back];
  }
  if (!fits) {
    fail(argument, " has the shape ", desc.shape(), ", which does not broadcast to the output's ",
         shape);
  }
}

int channel_dim(const TensorDesc& input, int spatial_rank) {
  const int dim = input.rank() - spatial_rank - 1;
  if (dim != 0 && dim != 1) {
    fail("input has the shape ", input.shape(), ", but must have ", spatial_rank + 2,
         " dimensions, or ", spatial_rank + 1, " without a batch");
  }
  return dim;
}

TensorDesc image_like(const TensorDesc& input, int channel_dim, DataType type, const Dims& shape) {
  Dims order = all_dims(shape.size());
  if (input.blocks().size() == 1 && input.blocks()[0].dim == channel_dim) {
    return TensorDesc::ordered(type, shape, order, input.blocks());
  }
  const auto no_nearer_than_channels = [&](Index stride) {
    return std::abs(stride) >= std::abs(input.stride(channel_dim));
  };
  if (std::all_of(input.strides().begin() + channel_dim, input.strides().end(),
                  no_nearer_than_channels)) {
    std::rotate(order.begin() + channel_dim, order.begin() + channel_dim + 1, order.end());
  }
  return TensorDesc::ordered(type, shape, order);
}

TensorDesc dense_like(const TensorDesc& input) {
  // A broadcast dimension says nothing about the order.
  const bool broadcasts = std::ranges::find(input.strides(), 0) != input.strides().end();
  const Dims order = broadcasts ? all_dims(input.rank()) : storage_order(input);
  return TensorDesc::ordered(input.type(), input.shape(), order, input.blocks());
}

}  // namespace ranvier::ops
