#include "ops/image_gradient.h"

#include <algorithm>

#include "ops/checks.h"

namespace ranvier::ops {

TensorDesc forward_input(const TensorDesc& grad_output, const PerAxis& input_size) {
  check_floating("grad_output", grad_output);
  const Dims& sizes = input_size.values;
  if (sizes.empty() || sizes.size() > 3) {
    fail("input_size is ", sizes,
         ", but must have a value for each of 1, 2 or 3 spatial dimensions");
  }
  check_per_axis("input_size", input_size, sizes.size(), 1);
  const int channels = grad_output.rank() - sizes.size() - 1;
  if (channels != 0 && channels != 1) {
    fail("grad_output has the shape ", grad_output.shape(), ", but input_size is ", sizes,
         ", which needs ", sizes.size() + 2, " dimensions");
  }
  Dims shape = grad_output.shape();
  std::ranges::copy(sizes, shape.begin() + channels + 1);
  return image_like(grad_output, channels, grad_output.type(), shape);
}

void complete_forward(const Family& family, Problem& forward, const TensorDesc& grad_output) {
  forward.outputs = family.infer_outputs(forward);
  if (forward.outputs[0].shape() != grad_output.shape()) {
    fail("grad_output has the shape ", grad_output.shape(), ", but an input of the shape ",
         forward.inputs[0].shape(), " gives ", forward.outputs[0].shape());
  }
}

}  // namespace ranvier::ops
