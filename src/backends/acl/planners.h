#pragma once

#include "ops/operator.h"

namespace ranvier::backends::acl {

ops::Planner plan_gemm_conv;
ops::Planner plan_depthwise;
ops::Planner plan_winograd;
ops::Planner plan_matmul;
ops::Planner plan_pool;
ops::Planner plan_activation;
ops::Planner plan_softmax;
ops::Planner plan_binary;

}  // namespace ranvier::backends::acl
