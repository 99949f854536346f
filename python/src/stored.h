#pragma once

#include "errors.h"
#include "ranvier/view.h"

namespace ranvier::python {

/// A row-major tensor as pickles hold it: a dict of its dtype's name, its shape and its bytes.
nb::dict to_stored(const ConstView& tensor);

}  // namespace ranvier::python
