#pragma once

#include <memory>

#include "ops/operator.h"

namespace ranvier::ops {

/// Another operator's problem as one part of a computation, run by its cheapest own candidate.
class Nested {
 public:
  /// `problem` is valid, and has all its inputs and a nonempty output.
  Nested(const Family& family, Problem problem, const runtime::Cpu& cpu,
         Algorithm only = Algorithm::automatic);

  /// Whether no candidate took it.
  bool is_reference() const { return is_reference_; }

  const Problem& problem() const { return *problem_; }
  /// The owner provides these, rounded up to the alignment, and packs when it sees fit.
  const Needs& needs() const { return offer_.computation->needs(); }
  /// The memory that it holds.
  Index heap_bytes() const;

  const Computation* operator->() const { return offer_.computation.get(); }

 private:
  std::unique_ptr<const Problem> problem_;  // Stays in place, as the computation refers to it.
  Offer offer_;
  bool is_reference_ = false;
};

}  // namespace ranvier::ops
