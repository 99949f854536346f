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

/// A job that is this slow, and this many times slower than the fastest, stops after a few rounds.
constexpr double hopeless_seconds = 20e-3;
constexpr double hopeless_ratio = 10;
constexpr int hopeless_rounds = 3;

int running_threads(std::string_view process) {
  int count = 0;
  const auto tasks = std::filesystem::path("/proc") / process / "task";
  for (const auto& task : std::filesystem::directory_iterator(tasks)) {
    std::string line;
    std::getline(std::ifstream(task.path() / "stat"), line);
    if (line.find(") R ") != std::string::npos) ++count;
  }
  return count;
}

}  // namespace

void wait_for_threads(std::string_view process, int most) {
  constexpr double patience = 0.3;  // They can be told to spin for ever.
  for (const Stopwatch watch; running_threads(process) > most && watch.seconds() < patience;) {
  }
}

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
    if (schedule.threaded) wait_for_threads("self", 1);
    auto& calls = entries[i].calls;
    double turn = 0;
    while ((turn = jobs[i]({calls})) < shortest_turn) calls *= 2;
    fastest = std::min(fastest, turn / static_cast<double>(calls));
  }

  const Stopwatch watch;
  for (int round = 0; round < schedule.rounds || watch.seconds() < schedule.seconds; ++round) {
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      auto& [calls, times] = entries[i];
      if (round >= hopeless_rounds &&
          times.back() > std::max(hopeless_seconds, hopeless_ratio * fastest)) {
        continue;
      }
      if (schedule.threaded) wait_for_threads("self", 1);
      // All jobs warm up, or none.
      const Turn turn{calls, /*warm_up=*/fastest < longest_warmed_call};
      // The shared cache takes several passes to give way to new data, and a job that follows
      // another on the same inputs would otherwise start warmer than the first.
      if (turn.warm_up) jobs[i]({.calls = 2, .warm_up = true});
      times.push_back(jobs[i](turn) / static_cast<double>(calls));
    }
  }

  std::vector<double> medians;
  medians.reserve(entries.size());
  for (const Entry& entry : entries) medians.push_back(median(entry.times));
  return medians;
}

}  // namespace ranvier::bench
