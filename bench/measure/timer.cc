#include "measure/timer.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>

namespace ranvier::bench {
namespace {

/// Short calls are repeated until a turn takes this long.
constexpr double shortest_turn = 0.5e-3;
/// A call this long gains nothing from finding the caches as it left them.
constexpr double longest_warmed_call = 10e-3;

double time_calls(const Job& job, std::int64_t calls) {
  const Stopwatch watch;
  job(calls);
  return watch.seconds();
}

int running_threads() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string line;
    std::getline(std::ifstream(task.path() / "stat"), line);
    if (line.find(") R ") != std::string::npos) ++count;
  }
  return count;
}

/// OpenMP's workers spin for milliseconds after their work, and would slow whoever runs next.
void wait_for_other_threads() {
  constexpr double patience = 0.3;  // They can be told to spin for ever.
  for (const Stopwatch watch; running_threads() > 1 && watch.seconds() < patience;) {
  }
}

}  // namespace

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::vector<double> median_seconds(const std::vector<Job>& jobs, const Schedule& schedule) {
  struct Entry {
    std::int64_t calls = 1;
    std::vector<double> times;
  };
  std::vector<Entry> entries(jobs.size());
  double fastest = std::numeric_limits<double>::infinity();
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (schedule.threaded) wait_for_other_threads();
    auto& calls = entries[i].calls;
    double turn = 0;
    while ((turn = time_calls(jobs[i], calls)) < shortest_turn) calls *= 2;
    fastest = std::min(fastest, turn / static_cast<double>(calls));
  }

  const Stopwatch watch;
  for (int round = 0; round < schedule.rounds || watch.seconds() < schedule.seconds; ++round) {
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      if (schedule.threaded) wait_for_other_threads();
      // An untimed call takes back the caches and wakes the threads. All jobs get one, or none.
      if (fastest < longest_warmed_call) jobs[i](1);
      auto& [calls, times] = entries[i];
      times.push_back(time_calls(jobs[i], calls) / static_cast<double>(calls));
    }
  }

  std::vector<double> medians;
  medians.reserve(entries.size());
  for (const Entry& entry : entries) medians.push_back(median(entry.times));
  return medians;
}

}  // namespace ranvier::bench
