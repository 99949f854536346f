// The checks, shape rule and reference of the gradients of layer norm and RMS norm.

#include "ops/norm/backward.h"

#include <algorithm>
#include <cmath>

#include "ops/checks.h"
#include "ops/reference.h"

namespace ranvier::ops {
namespace norm {
namespace {

constexpr std::string_view backward_inputs[] = {"grad_output", "input", "weight", "skip",
                                                "grad_sum"};
constexpr std::string_view backward_outputs[] = {"grad_input", "grad_weight", "grad_bias"};

Problem forward_of(const Problem& problem) {
  const auto& options = options_of<NormBackwardOptions>(problem);
  const std::vector<TensorDesc>& inputs = problem.inputs;
  return {problem.op == Operator::layer_norm_backward ? Operator::layer_norm : Operator::rms_norm,
          LayerNormOptions{.normalized_shape = options.normalized_shape, .eps = options.eps},
          {inputs[Backward::input], inputs[Backward::weight], {}, inputs[Backward::skip]}};
}

std::vector<TensorDesc> infer_gradients(const Problem& problem) {
  const Backward backward(problem);
  std::vector<TensorDesc> outputs = layer_norm_family.infer_outputs(backward.forward);
  const Dims shape = outputs[0].shape();
  for (const int index : {Backward::grad_output, Backward::grad_sum}) {
    const TensorDesc& gradient = problem.inputs[index];
    if (!gradient.present()) continue;
    check_floating(backward_inputs[index], gradient);
    if (gradient.shape() != shape) {
      fail(backward_inputs[index], " has the shape ", gradient.shape(), ", but must have ", shape);
    }
  }
  if (backward.parameter_gradients) {
    const TensorDesc& weight = problem.inputs[Backward::weight];
    outputs.resize(3, {weight.present() ? weight.type() : outputs[0].type(),
                       Dims(shape.begin() + backward.norm.first_normalized, shape.end())});
  }
  return outputs;
}

class BackwardReference final : public Computation {
 public:
  explicit BackwardReference(const Problem& problem) : problem_(problem), backward_(problem) {
    const Dims& shape = problem.outputs[0].shape();
    const auto* const first = shape.begin() + backward_.norm.first_normalized;
    rows_ = {shape.begin(), first};
    columns_ = {first, shape.end()};
    needs_.cycles = 300 * static_cast<double>(product(shape));
    needs_.shared_bytes = checked_product(product(columns_), sizeof(Column));
  }

  void run(const Call& call) const override {
    const std::span columns(reinterpret_cast<Column*>(call.shared), product(columns_));
    std::ranges::fill(columns, Column());
    for_each_index(rows_, [&](const Dims& row) { run_row(call, row, columns); });
    if (!backward_.parameter_gradients) return;
    for_each_column({}, columns, [&](const Dims& index, const Column& column) {
      store(call, Backward::grad_weight, index, column.grad_weight);
      store(call, Backward::grad_bias, index, column.grad_bias);
    });
  }

 private:
  struct Column {
    double x = 0;
    double grad_x = 0;  // Of the normalized value.
    double grad_weight = 0;
    double grad_bias = 0;
  };

  void for_each_column(const Dims& row, std::span<Column> columns, const auto& visit) const {
    auto column = columns.begin();
    for_each_index(columns_, [&](const Dims& within) {
      Dims index = row;
      for (const Index each : within) index.push_back(each);
      visit(index, *column++);
    });
  }

  double load(const Call& call, int input, const Dims& index, double otherwise = 0) const {
    const TensorDesc& desc = problem_.inputs[input];
    if (!desc.present()) return otherwise;
    return load_element(call.input(input), desc.type(),
                        Layout::broadcast(desc, index.size()).offset(index));
  }

  void store(const Call& call, int output, const Dims& index, double value) const {
    const TensorDesc& desc = problem_.outputs[output];
    store_element(call.output(output), desc.type(), desc.offset(index), value);
  }

  void run_row(const Call& call, const Dims& row, std::span<Column> columns) const {
    const auto mean = [&](const auto& term) {
      double sum = 0;
      for (const Column& column : columns) sum += term(column);
      return sum / static_cast<double>(columns.size());
    };
    for_each_column(row, columns, [&](const Dims& index, Column& column) {
      column.x = static_cast<float>(load(call, Backward::input, index) +
                                    load(call, Backward::skip, index));
      column.grad_x =
          load(call, Backward::grad_output, index) * load(call, Backward::weight, index, 1);
    });
    const bool centered = backward_.norm.centered;
    const double centre = centered ? mean([](const Column& each) { return each.x; }) : 0;
    const double variance = mean([&](const Column& each) { return std::pow(each.x - centre, 2); });
    const double deviation = std::sqrt(variance + backward_.norm.eps);
    for (Column& column : columns) column.x = (column.x - centre) / deviation;

    const double shift = centered ? mean([](const Column& each) { return each.grad_x; }) : 0;
    const double slope = mean([](const Column& each) { return each.grad_x * each.x; });
    for_each_column(row, columns, [&](const Dims& index, Column& column) {
      const double grad_output = load(call, Backward::grad_output, index);
      column.grad_weight += grad_output * column.x;
      column.grad_bias += grad_output;
      store(call, Backward::grad_input, index,
            (column.grad_x - shift - slope * column.x) / deviation +
                load(call, Backward::grad_sum, index));
    });
  }

  const Problem& problem_;
  Backward backward_;
  Dims rows_;
  Dims columns_;
};

Offer plan_backward_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<BackwardReference>(problem);
}

constexpr Candidate backward_candidates[] = {{"tiled", plan_tiled_backward}};

}  // namespace

Backward::Backward(const Problem& problem)
    : forward(forward_of(problem)),
      norm(forward),
      parameter_gradients(options_of<NormBackwardOptions>(problem).parameter_gradients) {}

}  // namespace norm

constexpr Family norm_backward_family{
    .input_names = norm::backward_inputs,
    .output_names = norm::backward_outputs,
    .required_inputs = 2,
    .in_place = [](std::size_t input,
                   std::size_t output) { return input != norm::Backward::weight && output == 0; },
    .sums_over_batch = true,
    .infer_outputs = norm::infer_gradients,
    .candidates = norm::backward_candidates,
    .reference = norm::plan_backward_reference};

}  // namespace ranvier::ops
