#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>

#include "arrays.h"
#include "ranvier/problem.h"

namespace ranvier::python {

/// One call of an operator, as its Python arguments are bound.
struct Call {
  Operator op;
  Options options;
  Arrays arrays;
  /// The candidate to force, if any.
  std::string_view candidate{};
  /// A recurrent network's, which has an effect only in training.
  double dropout = 0;
  /// A norm's running mean and variance, if given.
  std::array<nb::handle, 2> running{};
  /// The zero point of `quantize`, which is bound last: a number takes the type of `dtype`.
  nb::handle zero_point{};

  /// Once all is bound: makes running statistics outputs as well, if the call updates them.
  void update_running_in_place();
  Problem problem() const;
  /// Computes without the GIL, unless the arrays are tiny. On a GPU it only queues the work.
  nb::object run();
};

/// Calls `function(**arguments)` so that PyTorch's autograd records it.
nb::object run_with_autograd(nb::handle function, const nb::dict& arguments);

/// Puts the value of one argument where it belongs.
using Binder = std::function<void(Call& call, nb::handle value, std::string_view argument)>;

/// The position among an operator's inputs of the parameter `target`, or -1 if it is no input.
int input_position(Operator op, std::string_view target);

/// `target` is an input, an argument that only Python has, or else a field of `op`'s options.
Binder binder_for(Operator op, std::string_view target);

}  // namespace ranvier::python
