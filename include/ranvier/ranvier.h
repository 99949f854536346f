#pragma once

// All of Ranvier's C++ API.

#include "ranvier/error.h"      // IWYU pragma: export
#include "ranvier/graph.h"      // IWYU pragma: export
#include "ranvier/layer.h"      // IWYU pragma: export
#include "ranvier/operators.h"  // IWYU pragma: export
#include "ranvier/plan.h"       // IWYU pragma: export
#include "ranvier/recurrent.h"  // IWYU pragma: export
#include "ranvier/settings.h"   // IWYU pragma: export
