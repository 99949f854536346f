#pragma once

#include <array>
#include <vector>

#include "support/check.h"

namespace ranvier::test {

/// What the manual says that the error of each gradient of layer or RMS norm is at most 1e-5 of. A
/// skip has the input's shape.
std::array<std::vector<double>, 3> norm_gradient_scales(const Case& given);

}  // namespace ranvier::test
