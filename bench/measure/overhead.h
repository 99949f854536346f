#pragma once

#include <vector>

#include "measure/runner.h"

namespace ranvier::bench {

/// The costs that do not depend on a problem's size: planning a shape that was never seen before,
/// and running a problem of one element.
std::vector<Result> measure_overheads(Runner& runner);

}  // namespace ranvier::bench
