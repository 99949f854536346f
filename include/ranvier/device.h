#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ranvier/export.h"

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's own name.

namespace ranvier {

/// Where a tensor's memory is. All the tensors of a call must be on one device.
struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  std::int32_t index = 0;

  static constexpr Device cuda(std::int32_t ordinal = 0) { return {Kind::cuda, ordinal}; }

  constexpr bool is_cpu() const { return kind == Kind::cpu; }
  bool operator==(const Device&) const = default;
};

/// The same type as `cudaStream_t`. Null is CUDA's default stream.
using Stream = CUstream_st*;

/// The CPU, and then each GPU. There are none without the CUDA back end, or without a driver.
RANVIER_API std::vector<Device> available_devices();

/// "cpu" or "cuda:0".
RANVIER_API std::string to_string(const Device& device);

}  // namespace ranvier
