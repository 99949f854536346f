#pragma once

#include <string_view>

#include "arrays.h"
#include "ranvier/options.h"

namespace ranvier::python {

/// Sets the inputs hx and cx from PyTorch's `hx`: None, an array, or for lstm a pair of them.
void set_states(Operator op, Arrays& arrays, nb::handle states, std::string_view argument);

}  // namespace ranvier::python
