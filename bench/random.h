#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace ranvier::bench {

/// Draws the same values from a seed everywhere, which the standard distributions do not.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t bits() { return engine_(); }

  /// From `least` to `most`, both included.
  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(most - least + 1));
  }
  bool one_in(std::int64_t count) { return between(1, count) == 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[bits() % choices.size()];
  }

  /// A channel count as networks have them: mostly round, now and then not.
  std::int64_t channels() {
    if (one_in(8)) return between(4, 400);
    return pick({16, 24, 32, 48, 64, 64, 96, 128, 128, 160, 192, 256, 256, 384, 512, 768, 1024});
  }
  /// The side of a feature map.
  std::int64_t side() {
    if (one_in(4)) return between(5, 150);
    return pick({7, 10, 14, 16, 20, 28, 32, 40, 56, 64, 80, 112, 160, 224});
  }
  std::int64_t batch() { return pick({1, 1, 1, 1, 2, 4, 8, 16}); }

 private:
  std::mt19937_64 engine_;
};

}  // namespace ranvier::bench
