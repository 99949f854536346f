#pragma once

#include "ops/operator.h"

namespace ranvier::ops::elementwise {

extern const Family family;

}  // namespace ranvier::ops::elementwise
