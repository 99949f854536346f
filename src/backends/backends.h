#pragma once

// Other libraries' candidates for the same problems. Each is defined only in a build that has it.

#include <span>

#include "ops/operator.h"

namespace ranvier::backends {

namespace acl {
std::span<const ops::Candidate> candidates(Operator op);
}  // namespace acl

namespace xsmm {
std::span<const ops::Candidate> candidates(Operator op);
}  // namespace xsmm

}  // namespace ranvier::backends
