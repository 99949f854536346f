#include "dispatch/catalog.h"

#include "core/message.h"
#include "ops/conv/conv.h"
#include "ops/elementwise/elementwise.h"
#include "ops/matmul/matmul.h"
#include "ops/pool/pool.h"
#include "ops/reorder/reorder.h"

namespace ranvier::dispatch {
namespace {

constexpr CandidateEntry conv[] = {
    {"direct", ops::conv::plan_direct, Algorithm::direct},
    {"direct_padded", ops::conv::plan_direct_padded, Algorithm::direct},
    {"lanewise", ops::conv::plan_lanewise, Algorithm::direct},
    {"quad", ops::conv::plan_quad, Algorithm::direct},
    {"depthwise", ops::conv::plan_depthwise, Algorithm::direct},
    {"pointwise", ops::conv::plan_pointwise, Algorithm::direct},
    {"pointwise_dots", ops::conv::plan_pointwise_dots, Algorithm::direct},
    {"winograd_2", ops::conv::plan_winograd_2, Algorithm::winograd},
    {"winograd_4", ops::conv::plan_winograd_4, Algorithm::winograd},
    {"winograd_6", ops::conv::plan_winograd_6, Algorithm::winograd},
    {"reference", ops::conv::plan_reference},
};

constexpr CandidateEntry matmul[] = {
    {"tiled", ops::matmul::plan_tiled},
    {"tiled_swapped", ops::matmul::plan_tiled_swapped},
    {"dots", ops::matmul::plan_dots},
    {"reference", ops::matmul::plan_reference},
};

constexpr CandidateEntry pool[] = {
    {"tiled", ops::pool::plan_tiled},
    {"widened", ops::pool::plan_widened},
    {"plain", ops::pool::plan_reference},  // For the rare problems that the kernels refuse.
    {"reference", ops::pool::plan_reference},
};

constexpr CandidateEntry elementwise[] = {
    {"blocked", ops::elementwise::plan_blocked},
    {"reference", ops::elementwise::plan_reference},
};

constexpr CandidateEntry reorder[] = {
    {"blocked", ops::reorder::plan_blocked},
    {"reference", ops::reorder::plan_reference},
};

}  // namespace

OperatorEntry look_up(Operator op) {
  switch (op) {
    case Operator::conv1d:
    case Operator::conv2d:
    case Operator::conv3d: return {&ops::conv::family, conv};
    case Operator::matmul: return {&ops::matmul::matmul_family, matmul};
    case Operator::linear: return {&ops::matmul::linear_family, matmul};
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
    case Operator::adaptive_avg_pool3d: return {&ops::pool::family, pool};
    case Operator::elementwise: return {&ops::elementwise::family, elementwise};
    case Operator::reorder: return {&ops::reorder::family, reorder};
  }
  fail("op is ", static_cast<int>(op), ", which is no operator");
}

}  // namespace ranvier::dispatch
