#include "measure/rotation.h"

#include <algorithm>
#include <fstream>

#include "text.h"

namespace ranvier::bench {
namespace {

/// The largest cache that one core reaches, taken to be at least 32 MiB since virtual machines
/// often hide theirs. (`sysconf` would add up all the caches of an AMD socket.)
std::size_t last_cache_bytes() {
  std::size_t largest = std::size_t{32} << 20;
  for (int index = 0;; ++index) {
    std::size_t kibibytes = 0;
    std::ifstream file(concat("/sys/devices/system/cpu/cpu0/cache/index", index, "/size"));
    if (!(file >> kibibytes)) return largest;
    largest = std::max(largest, kibibytes << 10);
  }
}

}  // namespace

Rotation::Rotation(std::span<const std::byte> weights, Cache cache)
    : size_(weights.size()),
      step_((size_ + memory_alignment - 1) / memory_alignment * memory_alignment) {
  if (weights.empty()) return;
  const std::size_t count = cache == Cache::cold ? 3 * last_cache_bytes() / step_ + 1 : 1;
  copies_ = Buffer(count * step_);
  for (std::size_t copy = 0; copy < count; ++copy) std::ranges::copy(weights, next().begin());
}

Rotation::Rotation(const Tensor& weights, Cache cache)
    : Rotation({static_cast<const std::byte*>(weights.data()),
                static_cast<std::size_t>(weights.desc().byte_count())},
               cache) {}

}  // namespace ranvier::bench
