#pragma once

// Checks and shape rules that several operators share.

#include <string_view>
#include <variant>

#include "core/integer.h"
#include "core/message.h"
#include "ranvier/problem.h"

namespace ranvier::ops {

template <class Expected>
const Expected& options_of(const Problem& problem) {
  const auto* options = std::get_if<Expected>(&problem.options);
  if (options == nullptr) fail_type("options is the options struct of another operator");
  return *options;
}

/// The N of convNd and of the pooling operators.
constexpr int spatial_rank(Operator op) { return name(op)[name(op).size() - 2] - '0'; }

constexpr bool is_floating(DataType type) {
  return type == DataType::float32 || type == DataType::bfloat16 || type == DataType::float16;
}

/// Whether the type is a float of 16 bits, which is widened to float32 for any arithmetic.
constexpr bool is_narrow(DataType type) { return is_floating(type) && type != DataType::float32; }

constexpr bool is_8_bit(DataType type) { return type == DataType::int8 || type == DataType::uint8; }

/// The least and the greatest value of an 8-bit type.
constexpr Index lowest_of(DataType type) { return type == DataType::int8 ? -128 : 0; }
constexpr Index highest_of(DataType type) { return lowest_of(type) + 255; }

/// The same layout with other elements.
inline TensorDesc with_type(const TensorDesc& desc, DataType type) {
  return {type, desc.shape(), desc.strides(), desc.blocks()};
}

/// PyTorch's common type: a float beats an integer, which beats a bool. Two kinds of float give
/// float32.
DataType promoted(DataType a, DataType b);

/// A dimension of a tensor of this rank, which may count from the end. As in PyTorch, a tensor of
/// rank 0 takes 0 and -1.
int checked_dim(std::string_view argument, Index dim, int rank);

void check_type(std::string_view argument, const TensorDesc& desc, DataType type);

/// Float32, bfloat16 or float16.
void check_floating(std::string_view argument, const TensorDesc& desc);

/// Int8 or uint8.
void check_8_bit(std::string_view argument, DataType type);

/// One value or `rank` of them, each at least `lowest`.
void check_per_axis(std::string_view argument, const PerAxis& values, int rank, Index lowest);

void check_broadcasts_to(std::string_view argument, const TensorDesc& desc, const Dims& shape);

/// Checks that `input` is (N, C, spatial...) or (C, spatial...), and returns the dimension of C.
int channel_dim(const TensorDesc& input, int spatial_rank);

/// A dense tensor of `shape` that keeps its channels where `input` does: first, last or blocked.
TensorDesc image_like(const TensorDesc& input, int channel_dim, DataType type, const Dims& shape);

/// A dense tensor with the shape, the order of dimensions and the blocks of `input`.
TensorDesc dense_like(const TensorDesc& input);

}  // namespace ranvier::ops
