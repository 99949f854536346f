#pragma once

#include <memory>
#include <string_view>

#include "case.h"
#include "measure/contender.h"
#include "measure/data.h"
#include "measure/rotation.h"

namespace ranvier::bench {

/// The problem that Ranvier plans for this case: a layer's has constant weights, in the layout that
/// Ranvier prefers.
Problem planned_problem(const Case& c);

/// Ranvier, called as the case asks. Neither a layer nor a single call can be given a candidate,
/// and a layer's weights cannot rotate, so a plan stands in for them there.
std::unique_ptr<Contender> ranvier_contender(const Case& c, const Data& data, Cache cache,
                                             std::string_view candidate = {});

}  // namespace ranvier::bench
