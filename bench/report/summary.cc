#include "report/summary.h"

#include <cmath>
#include <functional>
#include <vector>

namespace ranvier::bench {
namespace {

bool is_dense_3x3(const Case& c) {
  const auto is_dense = [](const auto& options) {
    if constexpr (requires { options.groups; }) return options.groups == 1;
    return false;
  };
  return std::visit(is_dense, c.problem.options) && c.window.size() == 2 &&
         std::ranges::all_of(c.window, [](const Axis& axis) {
           return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
         });
}

double geometric_mean(const std::vector<double>& ratios) {
  double logs = 0;
  for (const double ratio : ratios) logs += std::log(ratio);
  return std::exp(logs / static_cast<double>(ratios.size()));
}

/// `timing_of` gives a result's timing to compare with, or null.
std::optional<Comparison> compare(std::span<const Result> results, const std::string& peer,
                                  const std::function<const Timing*(const Result&)>& timing_of) {
  Comparison comparison;
  comparison.peer = peer;
  std::vector<double> speedups;
  std::vector<double> dense_3x3_speedups;
  std::vector<double> with_room_speedups;
  for (const Result& result : results) {
    const Timing* const theirs = timing_of(result);
    if (theirs == nullptr) continue;
    const auto repeats = static_cast<double>(result.subject.repeats);
    const double speedup = theirs->seconds / result.ours().seconds;
    ++comparison.problems;
    comparison.our_seconds += repeats * result.ours().seconds;
    comparison.peer_seconds += repeats * theirs->seconds;
    speedups.push_back(speedup);
    if (is_dense_3x3(result.subject)) dense_3x3_speedups.push_back(speedup);
    if (result.flops == 0 && theirs->seconds > near_copy * result.limit_seconds) {
      with_room_speedups.push_back(speedup);
    }
    if (comparison.lowest == nullptr || speedup < comparison.lowest_speedup) {
      comparison.lowest = &result.subject;
      comparison.lowest_speedup = speedup;
    }
  }
  if (speedups.empty()) return {};
  comparison.geometric_mean = geometric_mean(speedups);
  if (!dense_3x3_speedups.empty()) comparison.dense_3x3_mean = geometric_mean(dense_3x3_speedups);
  comparison.with_room = static_cast<int>(with_room_speedups.size());
  if (comparison.with_room > 0) comparison.with_room_mean = geometric_mean(with_room_speedups);
  return comparison;
}

}  // namespace

std::vector<std::string> peers_in(std::span<const Result> results) {
  std::vector<std::string> names;
  for (const Result& result : results) {
    for (const Timing& timing : result.peers) {
      if (std::ranges::count(names, timing.library) == 0) names.push_back(timing.library);
    }
  }
  return names;
}

Summary summarize(std::span<const Result> results) {
  Summary summary;
  for (const Result& result : results) {
    if (!result.timed()) continue;
    ++summary.timed;
    summary.wrong += result.wrong().empty() ? 0 : 1;
    summary.well_chosen += result.chosen_over_best() <= 1.1 ? 1 : 0;
    summary.seconds += static_cast<double>(result.subject.repeats) * result.ours().seconds;
  }
  summary.comparison = compare(results, "the faster peer", [](const Result& result) {
    return result.peers.empty() ? nullptr : &result.best_peer();
  });
  for (const std::string& peer : peers_in(results)) {
    const auto timing_of = [&](const Result& result) { return result.peer(peer); };
    if (const auto comparison = compare(results, peer, timing_of))
      summary.by_peer.push_back(*comparison);
  }
  return summary;
}

}  // namespace ranvier::bench
