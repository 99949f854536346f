#pragma once

// The CUDA back end is a library of its own, which is loaded when a GPU is first named. So this one
// is the same with and without it, and needs no driver.

#include <cstddef>
#include <span>

#include "ranvier/device.h"
#include "ranvier/options.h"

namespace ranvier::ops {
struct Candidate;
}  // namespace ranvier::ops

namespace ranvier::runtime {

/// What that library exports, under the name `ranvier_gpu_backend`. Its failures are `Error`s.
struct GpuBackend {
  int (*count)();
  std::byte* (*allocate)(std::size_t bytes, Device device);
  void (*release)(std::byte* memory) noexcept;
  /// Returns once all the GPU's streams are idle.
  void (*wait)(Device device);
  /// Empty for an operator that it lacks.
  std::span<const ops::Candidate> (*candidates)(Operator op);
};

/// Throws `Error` with the cause if it cannot be loaded.
const GpuBackend& gpu_backend();

}  // namespace ranvier::runtime
