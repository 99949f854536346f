#pragma once

#include <utility>

#include "ranvier/plan.h"

namespace ranvier::detail {

inline Tensor first_output(Operator op, const Options& options, List<ConstView> inputs) {
  return std::move(run(op, options, inputs).front());
}

}  // namespace ranvier::detail
