#pragma once

#include <span>
#include <string_view>

#include "ops/operator.h"

namespace ranvier::dispatch {

struct CandidateEntry {
  std::string_view name;
  ops::Planner* plan;
  /// Which choice of algorithm it serves, where there is a choice.
  Algorithm algorithm = Algorithm::automatic;
};

struct OperatorEntry {
  const ops::Family* family;
  /// Among equal costs the earlier wins. The last is the reference, which runs only if asked for.
  std::span<const CandidateEntry> candidates;
};

OperatorEntry look_up(Operator op);

}  // namespace ranvier::dispatch
