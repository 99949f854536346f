#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "measure/result.h"

namespace ranvier::bench {

inline constexpr double near_copy = 1.3;

/// Ranvier beside a peer, over the problems that both ran.
struct Comparison {
  std::string peer;
  int problems = 0;
  /// Sums in which each problem counts as often as it occurs in its network.
  double our_seconds = 0;
  double peer_seconds = 0;
  double geometric_mean = 0;
  double lowest_speedup = 0;
  const Case* lowest = nullptr;
  /// The geometric mean over the dense 3x3 convolutions of stride 1.
  std::optional<double> dense_3x3_mean;
  /// The same over the problems that are bound by memory and on which the peer leaves room: it
  /// takes more than `near_copy` times as long as a copy.
  std::optional<double> with_room_mean;
  int with_room = 0;
};

struct Summary {
  int timed = 0;
  int wrong = 0;
  /// The problems whose chosen candidate is within 10% of the fastest one.
  int well_chosen = 0;
  /// Ranvier's time, with each problem counted as often as it occurs.
  double seconds = 0;
  /// Beside whichever peer is the fastest on each problem.
  std::optional<Comparison> comparison;
  std::vector<Comparison> by_peer;
};

/// The peers that ran any of these, in the order of their first results.
std::vector<std::string> peers_in(std::span<const Result> results);

Summary summarize(std::span<const Result> results);

}  // namespace ranvier::bench
