#pragma once

#include "measure/checker.h"

namespace ranvier::bench {

/// Compares every element of an output with that of Ranvier's reference candidate, which computes
/// in float64.
class ReferenceChecker {
 public:
  ReferenceChecker(const Case& c, const Data& data);

  /// Where the reference has only a part of the output, all of it must also be near
  /// `second_opinion`: another contender's output, or else `output` again.
  Verdict judge(const Tensor& output, const Tensor& second_opinion, Standard standard) const;

 private:
  const Case& case_;
  Tensor expected_;
  double largest_;
};

}  // namespace ranvier::bench
