#pragma once

// What each output must be: the reference's values, within the bounds that the manual gives.

#include <string_view>
#include <vector>

#include "support/check.h"

namespace ranvier::test::fuzz {

struct Expected {
  std::vector<double> values;
  /// Zero asks for the very value. Infinity means that the contracts leave it open.
  std::vector<double> bounds;

  testing::AssertionResult met_by(std::vector<double> actual) const;
};

/// Whether two results have the same bits, but for which NaN each NaN is. Where two meet in a sum,
/// that follows the registers that a compiler gave them.
testing::AssertionResult differ_only_in_nans(const Array& actual, const Array& expected);

/// Sets the bounds of an operator's outputs, which start as zeros. `given` has no fused steps.
using Bound = void(const Case& given, std::string_view candidate, std::vector<Expected>& outputs);

Bound exact, product_bound, weight_only_bound, quantized_bound, linear_bound, map_bound,
    reduction_bound, softmax_bound, norm_bound, norm_backward_bound, attention_bound,
    activation_backward_bound, recurrent_bound, gradient_bound;

/// The outputs of `given`, with its operator's errors carried through its fused steps.
std::vector<Expected> expected_outputs(const Case& given, std::string_view candidate, Bound* bound);

}  // namespace ranvier::test::fuzz
