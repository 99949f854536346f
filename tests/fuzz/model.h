#pragma once

#include <vector>

#include "support/draw/draw.h"
#include "support/script.h"

namespace ranvier::test::fuzz {

/// Fills an empty script with a model of four-dimensional values, made of what a graph can fuse.
/// Returns the values that its layers end in, the last of which is its result.
std::vector<int> draw_model(Draw& draw, Script& script);

}  // namespace ranvier::test::fuzz
