#include "measure/limits.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <latch>
#include <vector>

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

#ifdef __x86_64__
double sse2_loop() { return multiply_add<Floats4, 14>(); }
[[gnu::target("avx2,fma")]] double avx2_loop() { return multiply_add<Floats8, 14>(); }
[[gnu::target("avx512f")]] double avx512_loop() { return multiply_add<Floats16, 24>(); }

/// Vector arithmetic has no spelling for a dot product of bfloat16 pairs.
[[gnu::target("avx512f")]] double avx512_bf16_loop() {
  constexpr int chains = 24;
  const Floats16 pairs{};
  Floats16 sums[chains]{};
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 32
    // NOLINTNEXTLINE(misc-const-correctness): the instruction writes it.
    for (Floats16& sum : sums) asm volatile("vdpbf16ps %1, %1, %0" : "+v"(sum) : "v"(pairs));
  }
  return 2.0 * 32 * chains * steps;
}

PeakLoop peak_loop(DataType type) {
  switch (base_of(isa())) {
    case Isa::avx512_bf16: return type == DataType::bfloat16 ? avx512_bf16_loop : avx512_loop;
    case Isa::avx512: return avx512_loop;
    case Isa::avx2: return avx2_loop;
    default: return sse2_loop;
  }
}
#else
/// Neoverse cores have the same peak in NEON as in SVE.
PeakLoop peak_loop(DataType /*type*/) {
  return [] { return multiply_add<Floats4, 24>(); };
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
