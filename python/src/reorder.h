#pragma once

#include "call.h"

namespace ranvier::python {

/// The `dtype` of `cast`: a name, or torch's or NumPy's type.
void bind_cast_type(Call& call, nb::handle value, std::string_view argument);

}  // namespace ranvier::python
