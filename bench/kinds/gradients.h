#pragma once

// The gradients of the layers that are bound by memory.

#include "kinds/kind.h"

namespace ranvier::bench {

/// `pass` is `Pass::data`, or `Pass::all` for the parameters' gradients too.
Case gradient_case(Case layer, Pass pass);

/// Not for the command line: it is the kind of those cases.
extern const Kind gradient_kind;

}  // namespace ranvier::bench
