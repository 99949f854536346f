#pragma once

// Binders for the arguments of elementwise operators that may be an array or a number.

#include "call.h"

namespace ranvier::python {

/// Whether a number may stand for each of the operator's inputs.
constexpr bool takes_numbers(Operator op) {
  return (op >= Operator::add && op <= Operator::logical_xor) || op == Operator::where;
}

/// The type of a number, or none for anything else.
DataType number_type(nb::handle value);

/// A number becomes a tensor of rank 0, of the type that PyTorch gives it.
void bind_array_or_number(Call& call, int position, nb::handle value, std::string_view argument);

/// What `masked_fill` writes, in its input's type.
void bind_fill_value(Call& call, nb::handle value, std::string_view argument);

// For floats and a number these choose an activation, and otherwise a binary operator.
void bind_exponent(Call& call, nb::handle value, std::string_view argument);
void bind_lower_bound(Call& call, nb::handle value, std::string_view argument);
void bind_upper_bound(Call& call, nb::handle value, std::string_view argument);

}  // namespace ranvier::python
