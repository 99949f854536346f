#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "case.h"
#include "ranvier/tensor.h"

namespace ranvier::bench {

/// A case's seeded random tensors, which every contender reads.
struct Data {
  explicit Data(const Case& c);

  /// Zero if there is no bias.
  double bias(std::int64_t channel) const;
  /// Puts `initial_output` into a tensor of the same description.
  void reset(Tensor& output) const;

  std::vector<Tensor> inputs;
  /// What the output holds before a run: random if the epilogue reads it, and otherwise NaN, so
  /// that an element which is never written shows.
  Tensor initial_output;
  /// That of `Case::forward`.
  std::unique_ptr<const Data> forward;
};

/// The element `offset` places into a tensor's memory.
inline double load(const Tensor& tensor, std::int64_t offset) {
  const void* const data = tensor.data();
  switch (tensor.desc().type()) {
    case DataType::bfloat16: return static_cast<const BFloat16*>(data)[offset].to_float();
    case DataType::float16: return static_cast<const Float16*>(data)[offset].to_float();
    case DataType::int64:
      return static_cast<double>(static_cast<const std::int64_t*>(data)[offset]);
    case DataType::int32: return static_cast<const std::int32_t*>(data)[offset];
    case DataType::int8: return static_cast<const std::int8_t*>(data)[offset];
    case DataType::uint8:
    case DataType::boolean: return static_cast<const std::uint8_t*>(data)[offset];
    default: return static_cast<const float*>(data)[offset];
  }
}

/// The elements in a dense tensor's memory, block padding included.
std::int64_t stored_count(const TensorDesc& desc);

/// The index of the element at `offset` in a dense tensor, or nothing for block padding.
std::optional<Dims> index_at(const TensorDesc& desc, std::int64_t offset);

/// `desc.offset(index)`, with dimensions of size 1 repeated.
std::int64_t broadcast_offset(const TensorDesc& desc, Dims index);

}  // namespace ranvier::bench
