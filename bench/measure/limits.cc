#include "measure/limits.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <latch>
#include <vector>

#include "case.h"
#include "measure/timer.h"
#include "ranvier/settings.h"
#include "ranvier/tensor.h"

namespace ranvier::bench {
namespace {

using Floats4 [[gnu::vector_size(16)]] = float;
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

constexpr int steps = 4096;

/// Values that the compiler can neither foresee nor discard.
const volatile float unknown = 1e-6F;
thread_local volatile float sink;

/// Runs `Chains` independent chains of multiply-adds, enough to hide their latency and few enough
/// to stay in registers. Returns the number of operations.
template <class Vector, int Chains>
[[gnu::always_inline]] inline double multiply_add() {
  constexpr int lanes = sizeof(Vector) / sizeof(float);
  const Vector factor = Vector{} + unknown;
  Vector sums[Chains];
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 32
    for (Vector& sum : sums) sum += sum * factor;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < lanes; ++lane) sink = sum[lane];
  }
  return 2.0 * lanes * Chains * steps;
}

using PeakLoop = double (*)();

// Vector arithmetic has no spelling for dot products. In `code`, %0 is a sum, %1 is free and %2
// holds the factors; `place` is their class of register.
// NOLINTBEGIN(bugprone-macro-parentheses, misc-const-correctness): the instruction writes the sums.
#define RANVIER_DOT_LOOP(Vector, chains, products, place, code)                        \
  const Vector factors{};                                                              \
  Vector sums[chains]{};                                                               \
  Vector spare;                                                                        \
  for (int step = 0; step < steps; ++step) {                                           \
    _Pragma("GCC unroll 32") for (int chain = 0; chain < (chains); ++chain) {          \
      asm volatile(code : "+" place(sums[chain]), "=&" place(spare) : place(factors)); \
    }                                                                                  \
  }                                                                                    \
  return 2.0 * (products) * (chains) * steps
// NOLINTEND(bugprone-macro-parentheses, misc-const-correctness)

#ifdef __x86_64__
double sse2_loop() { return multiply_add<Floats4, 14>(); }
[[gnu::target("avx2,fma")]] double avx2_loop() { return multiply_add<Floats8, 14>(); }
[[gnu::target("avx512f")]] double avx512_loop() { return multiply_add<Floats16, 24>(); }

[[gnu::target("avx512f")]] double avx512_bf16_loop() {
  RANVIER_DOT_LOOP(Floats16, 24, 32, "v", "vdpbf16ps %2, %2, %0");
}

[[gnu::target("avx512f")]] double avx512_vnni_loop() {
  RANVIER_DOT_LOOP(Floats16, 24, 64, "v", "vpdpbusd %2, %2, %0");
}
[[gnu::target("avx2")]] double avx2_vnni_loop() {
  RANVIER_DOT_LOOP(Floats8, 14, 32, "x", "%{vex%} vpdpbusd %2, %2, %0");
}
// Without VNNI, exact products of bytes are those of 16-bit pairs.
[[gnu::target("avx512f")]] double avx512_pairs_loop() {
  RANVIER_DOT_LOOP(Floats16, 24, 32, "v", "vpmaddwd %2, %2, %1; vpaddd %1, %0, %0");
}
[[gnu::target("avx2")]] double avx2_pairs_loop() {
  RANVIER_DOT_LOOP(Floats8, 14, 16, "x", "vpmaddwd %2, %2, %1; vpaddd %1, %0, %0");
}
double sse2_pairs_loop() {
  RANVIER_DOT_LOOP(Floats4, 14, 8, "x", "movdqa %2, %1; pmaddwd %2, %1; paddd %1, %0");
}

PeakLoop integer_loop() {
  switch (isa()) {
    case Isa::baseline: return sse2_pairs_loop;
    case Isa::avx2: return avx2_pairs_loop;
    case Isa::avx2_vnni: return avx2_vnni_loop;
    case Isa::avx512: return avx512_pairs_loop;
    default: return avx512_vnni_loop;
  }
}

PeakLoop peak_loop(DataType type) {
  if (has_8_bits(type)) return integer_loop();
  switch (base_of(isa())) {
    case Isa::avx512_bf16: return type == DataType::bfloat16 ? avx512_bf16_loop : avx512_loop;
    case Isa::avx512: return avx512_loop;
    case Isa::avx2: return avx2_loop;
    default: return sse2_loop;
  }
}
#else
double neon_widening_loop() { RANVIER_DOT_LOOP(Floats4, 24, 4, "w", "smlal %0.4s, %2.4h, %2.4h"); }
[[gnu::target("arch=armv8.2-a+dotprod")]] double neon_dot_loop() {
  RANVIER_DOT_LOOP(Floats4, 24, 16, "w", "sdot %0.4s, %2.16b, %2.16b");
}
[[gnu::target("arch=armv8.2-a+i8mm")]] double neon_i8mm_loop() {
  RANVIER_DOT_LOOP(Floats4, 24, 32, "w", "smmla %0.4s, %2.16b, %2.16b");
}

/// Neoverse cores have the same peak in NEON as in SVE.
PeakLoop peak_loop(DataType type) {
  if (!has_8_bits(type)) return [] { return multiply_add<Floats4, 24>(); };
  const auto has = [](Isa level) {
    return isa() >= level && std::ranges::count(supported_isas(), level) > 0;
  };
  if (has(Isa::neon_i8mm)) return neon_i8mm_loop;
  return has(Isa::neon_dot) ? neon_dot_loop : neon_widening_loop;
}
#endif

/// Times `job(thread)` on all threads at once, and gives the slowest thread's median.
double seconds_on_all_threads(const std::function<void(std::size_t)>& job, double duration) {
  const auto threads = static_cast<std::size_t>(num_threads());
  std::latch start(num_threads());
  const auto time_thread = [&](std::size_t thread) {
    start.arrive_and_wait();
    return median_seconds({repeated([&] { job(thread); })}, {.rounds = 5, .seconds = duration})
        .front();
  };
  std::vector<std::future<double>> others;
  for (std::size_t thread = 1; thread < threads; ++thread) {
    others.push_back(std::async(std::launch::async, time_thread, thread));
  }
  double slowest = time_thread(0);
  for (auto& other : others) slowest = std::max(slowest, other.get());
  return slowest;
}

}  // namespace

double measure_peak_flops(DataType type) {
  const PeakLoop loop = peak_loop(type);
  // A limit is the best that was seen: the clock takes time to rise, and neighbours come and go.
  double best = 0;
  for (int attempt = 0; attempt < 6; ++attempt) {
    const double seconds = seconds_on_all_threads([loop](std::size_t) { loop(); }, 0.01);
    best = std::max(best, loop() * num_threads() / seconds);
  }
  return best;
}

double measure_copy_seconds(double bytes) {
  const auto threads = static_cast<std::size_t>(num_threads());
  const std::size_t share = static_cast<std::size_t>(bytes / 2) / threads + 1;
  std::vector<Buffer> buffers;
  for (std::size_t i = 0; i < 2 * threads; ++i) {
    std::memset(buffers.emplace_back(share).data(), 1, share);
  }
  const auto copy = [&](std::size_t thread) {
    std::memcpy(buffers[2 * thread].data(), buffers[2 * thread + 1].data(), share);
  };
  return seconds_on_all_threads(copy, 0);
}

}  // namespace ranvier::bench
