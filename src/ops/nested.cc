#include "ops/nested.h"

#include <utility>

namespace ranvier::ops {

Nested::Nested(const Family& family, Problem problem, const runtime::Cpu& cpu, Algorithm only)
    : problem_(std::make_unique<const Problem>(std::move(problem))) {
  for (const Candidate& candidate : family.candidates) {
    if (only != Algorithm::automatic && candidate.algorithm != only) continue;
    Offer offer = candidate.plan(*problem_, cpu);
    if (!offer.computation) continue;
    if (!offer_.computation || offer.computation->needs().cycles < needs().cycles)
      offer_ = std::move(offer);
  }
  is_reference_ = !offer_.computation;
  if (is_reference_) offer_ = family.reference(*problem_, cpu);
}

Index Nested::heap_bytes() const {
  const std::size_t descs = problem_->inputs.capacity() + problem_->outputs.capacity();
  return static_cast<Index>(sizeof(Problem) + descs * sizeof(TensorDesc) + offer_.object_bytes) +
         needs().heap_bytes;
}

}  // namespace ranvier::ops
