#pragma once

// The scales and zero points of 8-bit arrays. Each may be an array or a plain number.

#include <string_view>

#include "arrays.h"
#include "ranvier/problem.h"

namespace ranvier::python {

void set_scale(Arrays& arrays, int position, nb::handle value, std::string_view argument);

/// A number becomes an element of `type`.
void set_zero_point(Arrays& arrays, int position, DataType type, nb::handle value,
                    std::string_view argument);

/// Ends the steps, activation included, with one that gives an 8-bit output.
void quantize_output(Options& options, nb::handle quantization, std::string_view argument);

}  // namespace ranvier::python
