#include "dispatch/catalog.h"

#include "backends/backends.h"
#include "core/message.h"
#include "ops/conv/conv.h"
#include "ops/elementwise/elementwise.h"
#include "ops/matmul/matmul.h"
#include "ops/pool/pool.h"
#include "ops/reorder/reorder.h"

namespace ranvier::dispatch {
const ops::Family& family_of(Operator op) {
  switch (op) {
    case Operator::conv1d:
    case Operator::conv2d:
    case Operator::conv3d: return ops::conv::family;
    case Operator::matmul: return ops::matmul::matmul_family;
    case Operator::linear: return ops::matmul::linear_family;
    case Operator::max_pool1d:
    case Operator::max_pool2d:
    case Operator::max_pool3d:
    case Operator::avg_pool1d:
    case Operator::avg_pool2d:
    case Operator::avg_pool3d:
    case Operator::adaptive_max_pool1d:
    case Operator::adaptive_max_pool2d:
    case Operator::adaptive_max_pool3d:
    case Operator::adaptive_avg_pool1d:
    case Operator::adaptive_avg_pool2d:
    case Operator::adaptive_avg_pool3d: return ops::pool::family;
    case Operator::elementwise: return ops::elementwise::family;
    case Operator::reorder: return ops::reorder::family;
  }
  fail("op is ", static_cast<int>(op), ", which is no operator");
}

Candidates candidates_of(Operator op) {
  Candidates all;
  const auto add = [&](std::span<const ops::Candidate> some) {
    for (const ops::Candidate& each : some) all.push_back(each);
  };
  add(family_of(op).candidates);
#ifdef RANVIER_WITH_ACL
  add(backends::acl::candidates(op));
#endif
#ifdef RANVIER_WITH_XSMM
  add(backends::xsmm::candidates(op));
#endif
  all.push_back(
      {.name = "reference", .plan = family_of(op).reference, .backend = Backend::reference});
  return all;
}

}  // namespace ranvier::dispatch
