// Eight threads call operators, layers and a graph on ever new shapes, and fork, for ten minutes or
// RANVIER_SOAK_SECONDS. Small integers make every result exact.

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <numeric>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "ranvier/ranvier.h"

namespace ranvier::test::soak_test {
namespace {

using Index = std::int64_t;
using namespace std::chrono_literals;

constexpr int thread_count = 8;
/// The watchdog counts its own turns and not the clock, so that a pause of the process is no hang.
constexpr auto turn = 100ms;
constexpr int patience_turns = 1200;

class Draws {
 public:
  explicit Draws(std::uint64_t seed) : engine_(seed) {}

  Index between(Index lowest, Index highest) {
    return std::uniform_int_distribution(lowest, highest)(engine_);
  }

  Tensor tensor(const Dims& shape) {
    Tensor result(between(0, 1) == 0 ? TensorDesc(DataType::float32, shape)
                                     : TensorDesc::channels_last(DataType::float32, shape));
    std::uint64_t bits = engine_();
    for (float& value : result.values()) {
      bits = bits * 6364136223846793005U + 1;
      value = static_cast<float>(bits >> 61U) - 4;
    }
    return result;
  }

  Dims index_within(Dims shape) {
    for (Index& size : shape) size = between(0, size - 1);
    return shape;
  }

 private:
  std::mt19937_64 engine_;
};

float at(const Tensor& tensor, const Dims& index) {
  return tensor.values()[tensor.desc().offset(index)];
}

/// An element of a 3x3 convolution that is padded by one.
float convolved(const Tensor& image, const Tensor& weights, const Dims& index) {
  float sum = 0;
  for (Index tap = 0; tap < 9; ++tap) {
    const Index y = index[2] + tap / 3 - 1;
    const Index x = index[3] + tap % 3 - 1;
    if (y < 0 || y >= image.shape()[2] || x < 0 || x >= image.shape()[3]) continue;
    for (Index channel = 0; channel < image.shape()[1]; ++channel)
      sum +=
          at(image, {index[0], channel, y, x}) * at(weights, {index[1], channel, tap / 3, tap % 3});
  }
  return sum;
}

/// The largest of `value` over the 2x2 window of `index`.
float pooled(const Dims& index, const auto& value) {
  const auto tap = [&](Index row, Index column) {
    return value(Dims{index[0], index[1], 2 * index[2] + row, 2 * index[3] + column});
  };
  return std::max({tap(0, 0), tap(0, 1), tap(1, 0), tap(1, 1)});
}

/// The layer and the graph are shared by all threads and their children.
class Workload {
 public:
  /// Whether one call on a new shape is right at some random places.
  bool is_right(Draws& draws) const {
    const auto matches = [&](const Tensor& result, const auto& expected) {
      for (int probe = 0; probe < 16; ++probe) {
        const Dims index = draws.index_within(result.shape());
        // Only Winograd is off at all.
        if (!(std::abs(at(result, index) - expected(index)) < 0.1F)) return false;
      }
      return true;
    };
    const Index kind = draws.between(0, 4);
    if (kind == 0) {
      const Index depth = draws.between(1, 200);
      const Tensor a = draws.tensor({draws.between(1, 200), depth});
      const Tensor b = draws.tensor({depth, draws.between(1, 200)});
      return matches(matmul(a, b), [&](const Dims& index) {
        float sum = 0;
        for (Index k = 0; k < depth; ++k) sum += at(a, {index[0], k}) * at(b, {k, index[1]});
        return sum;
      });
    }
    const Tensor image =
        draws.tensor({draws.between(1, 2), kind > 2 ? channels : draws.between(1, 40),
                      draws.between(2, 48), draws.between(2, 48)});
    if (kind == 1) {
      return matches(max_pool2d(image, {.kernel_size = 2}), [&](const Dims& index) {
        return pooled(index, [&](const Dims& tap) { return at(image, tap); });
      });
    }
    if (kind == 2) {
      const Tensor weights = draws.tensor({draws.between(1, 40), image.shape()[1], 3, 3});
      return matches(conv2d(image, weights, {}, {.padding = 1}),
                     [&](const Dims& index) { return convolved(image, weights, index); });
    }
    const auto by_weights = [&](const Dims& index) { return convolved(image, weights_, index); };
    if (kind == 3) return matches(layer_(image), by_weights);
    return matches(graph_.apply({image})[0],
                   [&](const Dims& index) { return pooled(index, by_weights); });
  }

 private:
  static constexpr Index channels = 24;

  Tensor weights_ = Draws(0).tensor({32, channels, 3, 3});
  Conv2d layer_{weights_, {}, {.padding = 1}};
  Graph graph_{[weights = Constant(weights_)](GraphBuilder& builder,
                                              std::span<const Value> inputs) {
    const Value sums = builder.call(Operator::conv2d, ConvOptions{.padding = 1},
                                    {inputs[0], builder.constant(weights)});
    return std::vector{builder.call(Operator::max_pool2d, PoolOptions{.kernel_size = 2}, {sums})};
  }};
};

/// A child that hangs holds up its parent thread, which the watchdog sees.
bool is_right_in_a_child(const Workload& workload, Draws& draws) {
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    bool right = true;
    for (int call = 0; call < 8; ++call) right &= workload.is_right(draws);
    _exit(right ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

double resident_mebibytes() {
  double mapped_pages = 0;
  double resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

double median(std::span<const double> values) {
  std::vector sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  return sorted[sorted.size() / 2];
}

TEST(Soak, MemoryStaysFlatAndNothingHangs) {
  const char* const given = std::getenv("RANVIER_SOAK_SECONDS");  // NOLINT(concurrency-mt-unsafe)
  const Index turns = std::chrono::seconds(given == nullptr ? 600 : std::stoi(given)) / turn;
  set_num_threads(4);
  set_cache_bytes(1 << 20);  // So that it is full from the start, and always evicts.
  const Workload workload;
  std::array<std::atomic<Index>, thread_count> calls{};
  std::atomic<Index> forks = 0;
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (int thread = 0; thread < thread_count; ++thread) {
    threads.emplace_back([&, thread](const std::stop_token& stop) {
      for (Draws draws(thread + 1); !stop.stop_requested(); ++calls[thread]) {
        ASSERT_TRUE(workload.is_right(draws)) << "thread " << thread << ", call " << calls[thread];
        if (draws.between(0, 99) > 0) continue;
        ASSERT_TRUE(is_right_in_a_child(workload, draws));
        ++forks;
      }
    });
  }

  std::array<Index, thread_count> seen{};
  std::array<int, thread_count> idle_turns{};
  std::vector<double> resident;
  resident.reserve(turns);
  for (Index now = 0; now < turns && !HasFailure(); ++now) {
    std::this_thread::sleep_for(turn);
    resident.push_back(resident_mebibytes());
    for (int thread = 0; thread < thread_count; ++thread) {
      const Index done = calls[thread];
      idle_turns[thread] = std::exchange(seen[thread], done) == done ? idle_turns[thread] + 1 : 0;
      if (idle_turns[thread] < patience_turns) continue;
      std::cerr << "thread " << thread << " hangs in call " << done << "\n";
      std::abort();
    }
  }
  threads.clear();
  if (HasFailure()) return;

  const std::size_t quarter = resident.size() / 4;
  const double early = median(std::span(resident).subspan(quarter, quarter));
  const double late = median(std::span(resident).last(quarter));
  std::cout << std::reduce(seen.begin(), seen.end()) << " calls and " << forks << " forks; "
            << early << " MiB resident in the second quarter, " << late << " in the last\n";
  EXPECT_GT(forks, 0);
  EXPECT_LT(late, 1.1 * early);
}

}  // namespace
}  // namespace ranvier::test::soak_test
