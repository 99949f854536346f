#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

namespace ranvier::bench {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

double median(std::vector<double> values);

struct Schedule {
  int rounds = 7;         ///< At least this many,
  double seconds = 0.08;  ///< and more until this much time has passed.
  /// Start each turn only when the threads of the last one have gone to sleep.
  bool threaded = false;
};

/// Makes this many calls, at least one. The loop is its own, so that the timer adds nothing to
/// each.
using Job = std::function<void(std::int64_t calls)>;

template <class Function>
Job repeated(Function call) {
  return [call](std::int64_t calls) {
    for (; calls > 0; --calls) call();
  };
}

/// Runs the jobs in turn, round after round, and gives the median time of one call of each.
std::vector<double> median_seconds(const std::vector<Job>& jobs, const Schedule& schedule);

}  // namespace ranvier::bench
