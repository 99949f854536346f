#include "backends/acl/planners.h"
#include "backends/backends.h"

namespace ranvier::backends::acl {
namespace {

// None has been timed on Arm hardware, so none says that it wins.

constexpr ops::Candidate conv[] = {
    {"acl_gemm", plan_gemm_conv, Algorithm::direct, Backend::acl},
    {"acl_depthwise", plan_depthwise, Algorithm::direct, Backend::acl},
    {"acl_winograd", plan_winograd, Algorithm::winograd, Backend::acl},
};

template <ops::Planner* Plan>
constexpr ops::Candidate only[] = {{"acl", Plan, Algorithm::automatic, Backend::acl}};

}  // namespace

std::span<const ops::Candidate> candidates(Operator op) {
  if (op <= Operator::conv3d) return conv;
  if (op == Operator::matmul || op == Operator::linear) return only<plan_matmul>;
  if (op >= Operator::max_pool1d && op <= Operator::adaptive_avg_pool3d) return only<plan_pool>;
  if (op == Operator::elementwise) return only<plan_activation>;
  if (op == Operator::softmax || op == Operator::log_softmax) return only<plan_softmax>;
  if (op >= Operator::add && op <= Operator::maximum) return only<plan_binary>;
  return {};
}

}  // namespace ranvier::backends::acl
