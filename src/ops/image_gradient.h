#pragma once

// What the gradients of pooling and resampling share.

#include "ops/operator.h"

namespace ranvier::ops {

inline constexpr std::string_view grad_input_name[] = {"grad_input"};

/// The forward operator's input, laid out like `grad_output`: that is also its gradient.
TensorDesc forward_input(const TensorDesc& grad_output, const PerAxis& input_size);

/// Checks `forward` by its family's rules, and that its output has the shape of `grad_output`.
void complete_forward(const Family& family, Problem& forward, const TensorDesc& grad_output);

}  // namespace ranvier::ops
