#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ranvier/tensor.h"

namespace ranvier::bench {

/// Whether a run finds its weights in cache, or must fetch them from memory as inside a model.
enum class Cache : std::uint8_t { warm, cold };

/// Copies of some weights, to use in turn. When cold, there are so many that each has left the
/// caches before its next turn. When warm, there is one.
class Rotation {
 public:
  Rotation() = default;
  Rotation(std::span<const std::byte> weights, Cache cache);
  Rotation(const Tensor& weights, Cache cache);

  std::span<std::byte> next() {
    position_ += step_;
    if (position_ == copies_.size()) position_ = 0;
    return {copies_.data() + position_, size_};
  }

 private:
  Buffer copies_;
  std::size_t size_ = 0;
  std::size_t step_ = 0;
  std::size_t position_ = 0;
};

}  // namespace ranvier::bench
