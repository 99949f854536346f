#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "case.h"
#include "measure/checker.h"

namespace ranvier::bench {

struct Timing {
  std::string library;
  std::string method;
  double seconds = 0;
  Verdict verdict{};
};

struct Result {
  Case subject;
  /// The candidate that Ranvier chose or was given, then any others that were timed. Empty if the
  /// one it was given refused.
  std::vector<Timing> candidates{};
  std::vector<Timing> peers{};
  /// Who refused the problem, and why.
  std::vector<std::string> refusals{};
  /// What else a reader of the figures must know.
  std::vector<std::string> remarks{};
  double flops = 0;
  /// The time of the plain algorithm at the arithmetic peak, or of a copy, whichever is longer.
  /// Zero for a figure that has no limit.
  double limit_seconds = 0;

  bool timed() const { return !candidates.empty(); }
  const Timing& ours() const { return candidates.front(); }
  const Timing& best_peer() const { return *std::ranges::min_element(peers, {}, &Timing::seconds); }
  /// Null if that library did not run.
  const Timing* peer(std::string_view library) const {
    const auto found = std::ranges::find(peers, library, &Timing::library);
    return found != peers.end() ? &*found : nullptr;
  }
  double speedup() const { return best_peer().seconds / ours().seconds; }
  /// The chosen candidate's time over the fastest one's.
  double chosen_over_best() const {
    return ours().seconds / std::ranges::min_element(candidates, {}, &Timing::seconds)->seconds;
  }

  /// The timings whose output was wrong.
  std::vector<Timing> wrong() const {
    std::vector<Timing> found = candidates;
    found.insert(found.end(), peers.begin(), peers.end());
    std::erase_if(found, [](const Timing& timing) { return timing.verdict.fault.empty(); });
    return found;
  }
};

}  // namespace ranvier::bench
