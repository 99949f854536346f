#pragma once

#include "ops/operator.h"

namespace ranvier::dispatch {

const ops::Family& family_of(Operator op);
Options default_options(Operator op);

using Candidates = InlineVector<ops::Candidate, 24>;

/// The family's own, then those of the back ends in this build, and last the reference. A GPU
/// has only its back end's.
Candidates candidates_of(Operator op, Device device);

}  // namespace ranvier::dispatch
