#include "report/summary.h"

#include <cmath>
#include <vector>

namespace ranvier::bench {
namespace {

bool is_dense_3x3(const Case& c) {
  const auto* options = std::get_if<ConvOptions>(&c.problem.options);
  return options != nullptr && options->groups == 1 && c.window.size() == 2 &&
         std::ranges::all_of(c.window, [](const Axis& axis) {
           return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
         });
}

double geometric_mean(const std::vector<double>& ratios) {
  double logs = 0;
  for (const double ratio : ratios) logs += std::log(ratio);
  return std::exp(logs / static_cast<double>(ratios.size()));
}

}  // namespace

Summary summarize(std::span<const Result> results) {
  Summary summary;
  Comparison comparison;
  std::vector<double> speedups;
  std::vector<double> dense_3x3_speedups;
  for (const Result& result : results) {
    if (!result.timed()) continue;
    const auto repeats = static_cast<double>(result.subject.repeats);
    ++summary.timed;
    summary.wrong += result.wrong().empty() ? 0 : 1;
    summary.well_chosen += result.chosen_over_best() <= 1.1 ? 1 : 0;
    summary.seconds += repeats * result.ours().seconds;
    if (result.peers.empty()) continue;

    comparison.our_seconds += repeats * result.ours().seconds;
    comparison.peer_seconds += repeats * result.best_peer().seconds;
    speedups.push_back(result.speedup());
    if (is_dense_3x3(result.subject)) dense_3x3_speedups.push_back(result.speedup());
    if (comparison.worst == nullptr || result.speedup() < comparison.worst->speedup()) {
      comparison.worst = &result;
    }
  }
  if (speedups.empty()) return summary;
  comparison.geometric_mean = geometric_mean(speedups);
  if (!dense_3x3_speedups.empty()) comparison.dense_3x3_mean = geometric_mean(dense_3x3_speedups);
  summary.comparison = comparison;
  return summary;
}

}  // namespace ranvier::bench
