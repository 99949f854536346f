#pragma once

#include <memory>

#include "dispatch/program.h"

namespace ranvier::dispatch {

/// The program for these views' descriptions: from the cache, or made now and put there. With no
/// outputs, they are inferred. Finding one allocates nothing.
std::shared_ptr<const Program> cached_program(Operator op, const Options& options,
                                              List<ConstView> inputs, List<View> outputs,
                                              bool constant_weights);

}  // namespace ranvier::dispatch
