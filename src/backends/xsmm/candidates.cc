#include "backends/backends.h"
#include "backends/xsmm/xsmm.h"

namespace ranvier::backends::xsmm {
namespace {

// None has a rule by which it wins: docs/xsmm.md has the measurements.
constexpr ops::Candidate products[] = {
    {.name = "xsmm", .plan = plan_small, .backend = Backend::xsmm},
    {.name = "xsmm_tiled", .plan = plan_tiled, .backend = Backend::xsmm},
};

constexpr ops::Candidate convolutions[] = {
    {.name = "xsmm_direct",
     .plan = plan_direct,
     .algorithm = Algorithm::direct,
     .backend = Backend::xsmm},
};

}  // namespace

std::span<const ops::Candidate> candidates(Operator op) {
  switch (op) {
    case Operator::conv1d:
    case Operator::conv2d:
    case Operator::conv3d: return convolutions;
    case Operator::matmul:
    case Operator::linear: return products;
    default: return {};
  }
}

}  // namespace ranvier::backends::xsmm
