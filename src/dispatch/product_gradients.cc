// The gradients of linear and matmul, which are products themselves.

#include "ranvier/calls/product_gradients.h"

#include "core/layout.h"
#include "core/message.h"
#include "ranvier/operators.h"

namespace ranvier {
namespace {

void check_gradient(std::string_view call, const ConstView& gradient, Operator op,
                    const ConstView& input, const ConstView& other) {
  const TensorDesc output = infer_outputs(op, MatmulOptions{}, {input.desc, other.desc})[0];
  if (gradient.desc.shape() != output.shape() || gradient.desc.type() != output.type())
    fail(call, ": grad_output is ", gradient.desc, ", but the output is ", output.type(),
         output.shape());
}

/// A tensor in another shape. It holds a row-major copy if it needs one.
class Reshaped {
 public:
  Reshaped(const ConstView& given, const Dims& shape) : view_(given) {
    if (shape == given.desc.shape()) return;
    if (const TensorDesc dense(given.desc.type(), given.desc.shape()); given.desc != dense)
      view_ = copy_ = reorder(given, dense);
    view_.desc = {given.desc.type(), shape};
  }

  const ConstView& view() const { return view_; }

 private:
  Tensor copy_;
  ConstView view_;
};

/// The product of two tensors of matrices, summed down to an operand of this shape.
Tensor product_for(const ConstView& operand, int matrix_rank, const ConstView& a,
                   const ConstView& b, const MatmulOptions& options) {
  Tensor result(TensorDesc(operand.desc.type(), operand.desc.shape()), operand.device);
  const TensorDesc whole = infer_outputs(Operator::matmul, options, {a.desc, b.desc})[0];
  ReduceOptions summed{.keepdim = true};
  Dims kept = whole.shape();
  for (int dim = 0; dim < whole.rank() - 2; ++dim) {
    const int own = dim - whole.rank() + matrix_rank;
    if (kept[dim] == (own < 0 ? 1 : operand.desc.size(own))) continue;
    summed.dim.values.push_back(dim);
    kept[dim] = 1;
  }
  View output = result;
  output.desc = {whole.type(), kept};
  if (summed.dim.values.empty()) {
    run(Operator::matmul, options, {a, b}, {output});
  } else {
    // In float32, so that a 16-bit gradient is rounded once.
    Tensor each(TensorDesc(DataType::float32, whole.shape()), operand.device);
    run(Operator::matmul, options, {a, b}, {each});
    run(Operator::sum, summed, {each}, {output});
  }
  return result;
}

}  // namespace

ProductGradients linear_backward(const ConstView& grad_output, const ConstView& input,
                                 const ConstView& weight) {
  check_gradient("linear_backward", grad_output, Operator::linear, input, weight);
  if (weight.desc.rank() != 2)
    fail("linear_backward: weight has the shape ", weight.desc.shape(),
         ", but must have 2 dimensions");
  const Dims& shape = input.desc.shape();
  const Index rows = product({shape.begin(), shape.end() - 1});
  const Reshaped gradient(grad_output, {rows, weight.desc.size(0)});
  return {
      matmul(grad_output, weight),
      matmul(gradient.view(), Reshaped(input, {rows, shape.back()}).view(), {.transpose_a = true}),
      sum(gradient.view(), {.dim = 0})};
}

ProductGradients matmul_backward(const ConstView& grad_output, const ConstView& input,
                                 const ConstView& other) {
  check_gradient("matmul_backward", grad_output, Operator::matmul, input, other);
  // A vector becomes a row on the left, and a column on the right.
  const Reshaped a(input,
                   input.desc.rank() == 1 ? Dims{1, input.desc.size(0)} : input.desc.shape());
  const Reshaped b(other,
                   other.desc.rank() == 1 ? Dims{other.desc.size(0), 1} : other.desc.shape());
  const Reshaped gradient(
      grad_output,
      infer_outputs(Operator::matmul, MatmulOptions{}, {a.view().desc, b.view().desc})[0].shape());
  return {
      product_for(input, a.view().desc.rank(), gradient.view(), b.view(), {.transpose_b = true}),
      product_for(other, b.view().desc.rank(), a.view(), gradient.view(), {.transpose_a = true}),
      {}};
}

}  // namespace ranvier
