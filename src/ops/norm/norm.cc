// The norms' checks and shape rules.

#include "ops/norm/norm.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/checks.h"

namespace ranvier::ops {
namespace norm {
namespace {

constexpr std::string_view affine_inputs[] = {"input", "weight", "bias", "skip"};
constexpr std::string_view running_inputs[] = {"input",  "running_mean", "running_var",
                                               "weight", "bias",         "skip"};
constexpr std::string_view window_inputs[] = {"input", "skip"};
// Without a sum, the statistics move up by one.
constexpr std::string_view running_outputs[] = {"output",        "second output", "third output",
                                                "fourth output", "fifth output",  "sixth output"};
constexpr std::string_view output_and_sum[] = {"output", "sum"};

int if_present(const Problem& problem, int input) {
  return problem.inputs[input].present() ? input : Norm::none;
}

void check_rank(const TensorDesc& input, int least) {
  if (input.rank() < least) {
    fail("input has the shape ", input.shape(), ", but must have at least ", least,
         least == 1 ? " dimension" : " dimensions");
  }
}

void read_options(const Problem& problem, const LayerNormOptions& options, Norm& norm) {
  const TensorDesc& input = problem.inputs[0];
  const Dims& shape = options.normalized_shape.values;
  check_rank(input, 1);
  norm.over = Norm::Over::last_dims;
  norm.first_normalized = input.rank() - std::max(shape.size(), 1);
  if (norm.first_normalized < 0 ||
      !std::equal(shape.begin(), shape.end(), input.shape().begin() + norm.first_normalized)) {
    fail("normalized_shape is ", shape, ", but must be the end of the input's shape, ",
         input.shape());
  }
  norm.centered = problem.op == Operator::layer_norm;
  norm.eps = options.eps.value_or(norm.centered ? 1e-5 : std::numeric_limits<float>::epsilon());
}

void read_options(const Problem& problem, const GroupNormOptions& options, Norm& norm) {
  check_rank(problem.inputs[0], 2);
  const Index channels = problem.inputs[0].size(1);
  if (options.num_groups < 1 || channels % options.num_groups != 0) {
    fail("num_groups is ", options.num_groups, ", but must be positive and divide the input's ",
         channels, " channels");
  }
  norm.group_size = channels / options.num_groups;
  norm.eps = options.eps;
}

/// `flag` is the option that asks for computed statistics.
void read_running(const Problem& problem, std::string_view flag, Norm& norm) {
  norm.running_mean = if_present(problem, 1);
  norm.running_var = if_present(problem, 2);
  const bool has_mean = norm.running_mean != Norm::none;
  if (has_mean != (norm.running_var != Norm::none)) {
    fail(running_inputs[has_mean ? 2 : 1], " is missing, but ", running_inputs[has_mean ? 1 : 2],
         " is given");
  }
  if (!norm.computes_statistics) {
    if (!has_mean) fail("running_mean and running_var are missing, but ", flag, " is false");
    return;
  }
  const TensorDesc& input = problem.inputs[0];
  const Index lines = input.size(1) * (norm.over == Norm::Over::batch ? 1 : input.size(0));
  if (lines > 0 && input.element_count() == lines) {
    fail("input has the shape ", input.shape(), ", which gives each variance one value, but ", flag,
         " is true");
  }
  if (!std::isfinite(norm.momentum)) fail("momentum is ", norm.momentum, ", but must be finite");
  if (has_mean) norm.new_mean = norm.sum == Norm::none ? 1 : 2;
}

void read_options(const Problem& problem, const BatchNormOptions& options, Norm& norm) {
  check_rank(problem.inputs[0], 2);
  norm.over = Norm::Over::batch;
  norm.computes_statistics = options.training;
  norm.eps = options.eps;
  norm.momentum = options.momentum;
  read_running(problem, "training", norm);
  if (!options.return_statistics) return;
  if (!options.training) fail("return_statistics is true, but training is false");
  if (const TensorDesc& input = problem.inputs[0]; input.element_count() == 0 && input.size(1) > 0)
    fail("return_statistics is true, but input has the empty shape ", input.shape());
  norm.statistics = (norm.sum == Norm::none ? 1 : 2) + (norm.new_mean == Norm::none ? 0 : 2);
}

void read_options(const Problem& problem, const InstanceNormOptions& options, Norm& norm) {
  check_rank(problem.inputs[0], 2);
  norm.computes_statistics = options.use_input_stats;
  norm.eps = options.eps;
  norm.momentum = options.momentum;
  read_running(problem, "use_input_stats", norm);
}

void read_options(const Problem& problem, const LocalResponseNormOptions& options, Norm& norm) {
  check_rank(problem.inputs[0], 3);
  norm.over = Norm::Over::window;
  if (options.size < 1 || options.size > max_size)
    fail("size is ", options.size, ", but must be from 1 to 2^56");
  for (const auto& [argument, value] :
       {std::pair("alpha", options.alpha), std::pair("beta", options.beta),
        std::pair("k", options.k)}) {
    if (!std::isfinite(value)) fail(argument, " is ", value, ", but must be finite");
  }
}

std::span<const std::string_view> input_names(Operator op) {
  if (op == Operator::local_response_norm) return window_inputs;
  if (op == Operator::batch_norm || op == Operator::instance_norm) return running_inputs;
  return affine_inputs;
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const TensorDesc& input = problem.inputs[0];
  check_floating("input", input);
  const Norm norm(problem);
  const Dims parameter_shape =
      norm.over == Norm::Over::last_dims
          ? Dims(input.shape().begin() + norm.first_normalized, input.shape().end())
          : Dims{input.size(1)};
  for (const int index : {norm.running_mean, norm.running_var, norm.weight, norm.bias}) {
    if (index == Norm::none) continue;
    const std::string_view argument = input_names(problem.op)[index];
    check_floating(argument, problem.inputs[index]);
    if (problem.inputs[index].shape() != parameter_shape) {
      fail(argument, " has the shape ", problem.inputs[index].shape(), ", but must have ",
           parameter_shape);
    }
  }
  if (norm.skip != Norm::none) {
    check_floating("skip", problem.inputs[norm.skip]);
    check_broadcasts_to("skip", problem.inputs[norm.skip], input.shape());
  }

  std::vector outputs(norm.sum == Norm::none ? 1 : 2, dense_like(input));
  if (norm.new_mean != Norm::none) {
    for (const int index : {norm.running_mean, norm.running_var})
      outputs.emplace_back(problem.inputs[index].type(), parameter_shape);
  }
  if (norm.statistics != Norm::none)
    outputs.resize(outputs.size() + 2, {DataType::float32, parameter_shape});
  return outputs;
}

/// The output and the sum may each be the input or the skip.
template <std::size_t Skip>
bool over_summands(std::size_t input, std::size_t output) {
  return (input == 0 || input == Skip) && output <= 1;
}

/// Running statistics are read last, and only other statistics can have their shape.
bool over_summands_or_statistics(std::size_t input, std::size_t output) {
  return input == 1 || input == 2 ? output > 0 : over_summands<5>(input, output);
}

constexpr Candidate standardizing[] = {{"tiled", plan_standardize}};
constexpr Candidate row_candidates[] = {{"streamed", plan_streamed}, {"tiled", plan_standardize}};
constexpr Candidate windowed[] = {{"tiled", plan_local_response}};

constexpr Family affine_family(std::span<const Candidate> candidates) {
  return {.input_names = affine_inputs,
          .output_names = output_and_sum,
          .in_place = over_summands<3>,
          .quantized_steps = true,
          .infer_outputs = infer_outputs,
          .candidates = candidates,
          .reference = plan_reference};
}

}  // namespace

Norm::Norm(const Problem& problem) {
  const int last = static_cast<int>(input_names(problem.op).size()) - 1;
  skip = if_present(problem, last);
  if (problem.op != Operator::local_response_norm) {
    weight = if_present(problem, last - 2);
    bias = if_present(problem, last - 1);
  }
  std::visit(
      [&](const auto& options) {
        if constexpr (requires { options.return_sum; }) {
          if (options.return_sum) sum = 1;
          read_options(problem, options, *this);
        }
      },
      problem.options);
  if (sum != none && skip == none) fail("skip is missing, but return_sum is true");
  if (std::isnan(eps) || eps < 0) fail("eps is ", eps, ", but must be at least 0");
}

}  // namespace norm

constexpr Family layer_norm_family = norm::affine_family(norm::row_candidates);
constexpr Family group_norm_family = norm::affine_family(norm::standardizing);

constexpr Family batch_norm_family{.input_names = norm::running_inputs,
                                   .output_names = norm::running_outputs,
                                   .in_place = norm::over_summands_or_statistics,
                                   .infer_outputs = norm::infer_outputs,
                                   .candidates = norm::standardizing,
                                   .reference = norm::plan_reference};

constexpr Family local_response_norm_family{.input_names = norm::window_inputs,
                                            .output_names = norm::output_and_sum,
                                            .in_place = norm::over_summands<1>,
                                            .infer_outputs = norm::infer_outputs,
                                            .candidates = norm::windowed,
                                            .reference = norm::plan_reference};

}  // namespace ranvier::ops
