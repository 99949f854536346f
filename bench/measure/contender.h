#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "measure/timer.h"
#include "ranvier/tensor.h"

namespace ranvier::bench {

/// One library's way to compute one case, with everything set up that can be set up ahead.
class Contender {
 public:
  Contender() = default;
  Contender(const Contender&) = delete;
  Contender& operator=(const Contender&) = delete;
  virtual ~Contender() = default;

  /// The library's name for its algorithm.
  virtual std::string method() const = 0;
  virtual void run() = 0;
  /// What is timed. Where a call takes nanoseconds, an override spares it the virtual call.
  virtual void repeat(std::int64_t calls) {
    for (; calls > 0; --calls) run();
  }
  /// The seconds that a turn takes. A contender in another process keeps its own clock.
  virtual double time(Turn turn) {
    return time_turn(turn, [this](std::int64_t calls) { repeat(calls); });
  }
  /// Runs once from the data's initial output, and gives the first output in the case's layout.
  virtual const Tensor& result() = 0;
};

using Contenders = std::vector<std::unique_ptr<Contender>>;

}  // namespace ranvier::bench
