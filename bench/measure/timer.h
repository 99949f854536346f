#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string_view>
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

struct Turn {
  std::int64_t calls = 1;
  /// An untimed call comes first, to take back the caches and wake the threads.
  bool warm_up = false;
};

/// `repeat(calls)` has a loop of its own, so that the timer adds nothing to each call.
double time_turn(Turn turn, const auto& repeat) {
  if (turn.warm_up) repeat(1);
  const Stopwatch watch;
  repeat(turn.calls);
  return watch.seconds();
}

/// Takes a turn, and gives its seconds.
using Job = std::function<double(Turn)>;

template <class Function>
Job repeated(Function call) {
  return [call](Turn turn) {
    return time_turn(turn, [&](std::int64_t calls) {
      for (; calls > 0; --calls) call();
    });
  };
}

/// Waits until no more than `most` threads of a process (its number, or "self") are running.
/// OpenMP's workers spin for milliseconds after their work, and would slow whoever runs next.
void wait_for_threads(std::string_view process, int most);

/// Runs the jobs in turn, round after round, and gives the median time of one call of each.
std::vector<double> median_seconds(const std::vector<Job>& jobs, const Schedule& schedule);

}  // namespace ranvier::bench
