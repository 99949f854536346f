#pragma once

#include "ops/operator.h"

namespace ranvier::ops::reorder {

extern const Family family;

}  // namespace ranvier::ops::reorder
