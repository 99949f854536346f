#include "fuzz/bounds.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/steps.h"
#include "ops/activation_reference.h"
#include "ops/checks.h"
#include "ops/reference.h"
#include "support/activations.h"
#include "support/norm_scales.h"
#include "support/quantized.h"
#include "support/samples.h"

namespace ranvier::test::fuzz {
namespace {

using Outputs = std::vector<Expected>;

constexpr double open = HUGE_VAL;

std::vector<Array> reference(const Case& given) {
  return given.run_all(Plan(given.problem(), "reference"));
}

bool has(const Case& given, std::size_t input) {
  return input < given.inputs.size() && given.inputs[input].desc().present();
}

/// The same elements in row-major float32, which holds those of any float.
Array widened(const Array& array, const std::function<double(double)>& change = {}) {
  return array.converted({DataType::float32, array.shape()}, change);
}

/// A term that is not finite decides its outputs, and sets no scale for the others.
double magnitude(double value) { return std::isfinite(value) ? std::abs(value) : 0; }

template <class Formula>
void set_bounds(Expected& output, const Formula& formula) {
  for (std::size_t i = 0; i < output.values.size(); ++i)
    output.bounds[i] = formula(i, std::abs(output.values[i]));
}

/// `share` of each output's sum of absolute terms, for an operator that is linear in each input.
void bound_by_magnitudes(Case given, double share, Outputs& outputs) {
  for (Array& input : given.inputs) {
    if (input.desc().present() &&
        (ops::is_floating(input.desc().type()) || given.op == Operator::add))
      input = widened(input, magnitude);
  }
  given.output = {};
  const std::vector<Array> sums = reference(given);
  for (std::size_t which = 0; which < outputs.size(); ++which) {
    const std::vector<double> terms = sums[which].values();
    // A product instruction may take a subnormal factor for zero.
    set_bounds(outputs[which],
               [&](std::size_t i, double) { return share * std::abs(terms[i]) + 1e-30; });
  }
}

void bound_by_largest(Outputs& outputs, double least) {
  for (Expected& output : outputs)
    std::ranges::fill(output.bounds, 1e-5 * (least + largest_finite(output.values)));
}

/// How many neighbouring outputs share Winograd's bound: those of a plane, or of a filter.
Index winograd_run(const Case& given) {
  const Dims& shape = given.output.shape();
  const int axes = given.op == Operator::conv_backward_weights ? shape.size() - 1
                                                               : given.inputs[1].desc().rank() - 2;
  return product({shape.end() - axes, shape.end()});
}

/// A value that is known within an error.
struct Estimate {
  double value;
  double error;
};

/// `function` is monotonic or smooth within the error, unless it has a pole at zero.
template <class Function>
Estimate through(Estimate x, const Function& function, bool has_pole = false) {
  const double value = function(x.value);
  if (x.error == open || (has_pole && std::abs(x.value) <= x.error)) return {value, open};
  double error = 0;
  for (const double end : {function(x.value - x.error), function(x.value + x.error)}) {
    if (end == value || (std::isnan(end) && std::isnan(value))) continue;
    error = std::isfinite(end - value) ? std::max(error, std::abs(end - value)) : open;
  }
  return {value, error};
}

Estimate activated(Estimate x, const ActivationFn& function) {
  using enum Activation;
  const Activation kind = function.kind;
  Estimate y = through(
      x, [&](double at) { return ops::reference_activation(function, at); },
      kind == reciprocal || kind == rsqrt || kind == pow);
  // A power of NaN is NaN, except for that of 1.
  if (kind == pow && std::isnan(function.alpha) && std::abs(x.value - 1) <= x.error) y.error = open;
  // These turn, so their values at the ends need not be the farthest.
  if (kind == sin || kind == cos || kind == gelu || kind == gelu_tanh || kind == silu ||
      kind == mish || kind == hardswish)
    y.error = std::max(y.error, x.error);
  if (kind == linear || kind == hardsigmoid) y.error += 0x1p-23 * std::abs(function.beta);
  // The function rounds at whichever value it gives.
  if (const double largest = std::abs(y.value) + y.error; std::isfinite(largest))
    y.error += activation_tolerance(kind, static_cast<float>(x.value), largest);
  return y;
}

Estimate after_step(Estimate x, const Step& step, double operand) {
  const double scale = step.quantization.scale;
  const auto zero_point = static_cast<double>(step.quantization.zero_point);
  if (step.takes_operand() && step.quantization.present()) operand = (operand - zero_point) * scale;
  switch (step.kind) {
    case StepKind::activation: return activated(x, step.activation);
    case StepKind::mul: return through(x, [&](double at) { return at * operand; });
    case StepKind::dequantize: return {(x.value - zero_point) * scale, x.error * scale};
    case StepKind::quantize:
      return through(x, [&](double at) {
        return ops::quantized(at / scale, zero_point, step.quantization.dtype);
      });
    default: return {x.value + step.scale * operand, x.error};
  }
}

/// Each value between steps is rounded to float32, where it may overflow or vanish.
Estimate in_float32(Estimate x) {
  if (!std::isfinite(x.value)) return {x.value, x.error == open ? open : 0};
  const double size = std::abs(x.value);
  return {x.value, size + x.error < 3.38e38 ? x.error + 0x1p-23 * size + FLT_MIN : open};
}

void carry_through_steps(const Case& given, Expected& output) {
  const Steps steps(given.options);
  steps.for_each(steps.first_operand(given.inputs), [&](const Step& step, int input) {
    std::vector<double> operands(output.values.size());
    if (step.kind == StepKind::accumulate) operands = given.output.values();
    if (input >= 0) operands = given.inputs[input].values_broadcast_to(given.output.shape());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Estimate y =
          after_step(in_float32({output.values[i], output.bounds[i]}), step, operands[i]);
      output.values[i] = y.value;
      output.bounds[i] = step.kind == StepKind::quantize || y.error > 0 ? y.error : FLT_MIN;
    }
  });
}

/// Adds the rounding to `type`, unless the result is exact.
void allow_rounding(Expected& output, DataType type, int roundings) {
  if (!ops::is_floating(type)) return;
  for (std::size_t i = 0; i < output.values.size(); ++i) {
    if (output.bounds[i] == 0) continue;
    const auto [value, error] = in_float32({output.values[i], output.bounds[i]});
    const double size = std::isfinite(value) ? std::abs(value) + error : 0;
    output.bounds[i] = error + roundings * rounding_error(type, size);
  }
}

/// Whether float32 holds all that the steps on these integers give, as their generators intend.
bool has_exact_steps(const Case& given, const Outputs& before_steps) {
  if (given.op == Operator::elementwise) return !ops::is_floating(given.inputs[0].desc().type());
  return ops::is_quantized_product(given.op) && largest_finite(before_steps[0].bounds) == 0;
}

Outputs exactly(const std::vector<Array>& results) {
  Outputs outputs;
  for (const Array& result : results)
    outputs.push_back({result.values(), std::vector<double>(result.desc().element_count())});
  return outputs;
}

}  // namespace

testing::AssertionResult Expected::met_by(std::vector<double> actual) const {
  for (std::size_t i = 0; i < std::min(actual.size(), values.size()); ++i) {
    if (bounds[i] == open) actual[i] = values[i];
  }
  return are_close(actual, values, [&](std::size_t i) { return bounds[i]; });
}

testing::AssertionResult differ_only_in_nans(const Array& actual, const Array& expected) {
  if (have_same_bits(actual, expected)) return testing::AssertionSuccess();
  if (!actual.gaps_are_intact()) return testing::AssertionFailure() << "a gap was written";
  const auto one_nan = [](double value) { return std::isnan(value) ? NAN : value; };
  return have_same_bits(actual.converted(actual.desc(), one_nan),
                        expected.converted(expected.desc(), one_nan));
}

void exact(const Case& /*given*/, std::string_view /*candidate*/, Outputs& /*outputs*/) {}

void product_bound(const Case& given, std::string_view candidate, Outputs& outputs) {
  const bool rounds = std::visit(
      [](const auto& options) {
        if constexpr (requires { options.precision; })
          return options.precision == Precision::bfloat16;
        return false;
      },
      given.options);
  bound_by_magnitudes(given, rounds ? 1e-5 + 0x1p-7 + 0x1p-16 : 1e-5, outputs);
  if (candidate.find("winograd") != std::string_view::npos)
    spread_largest(outputs[0].bounds, winograd_run(given));
}

void weight_only_bound(const Case& given, std::string_view /*candidate*/, Outputs& outputs) {
  const Dims shape{given.inputs[1].shape()[0], given.inputs[0].shape().back()};
  const Array weights(shape, dequantized_weights(given));
  bound_by_magnitudes(
      {Operator::linear, MatmulOptions{}, {given.inputs[0], weights, given.inputs[2]}}, 1e-5,
      outputs);
}

void quantized_bound(const Case& given, std::string_view /*candidate*/, Outputs& outputs) {
  if (!has(given, ops::input_scale_input)) return;
  // The sum is exact, but a large one is rounded on its way to float32.
  double unit = 1;
  for (const int scale : {ops::input_scale_input, ops::weight_scale_input}) {
    double least = 1;
    for (const double each : given.inputs[scale].values()) least = std::min(least, each);
    unit *= least;
  }
  constexpr double most_added = 512;  // By the bias and the steps that are drawn.
  if (largest_finite(outputs[0].values) + most_added < 0x1p24 * unit) return;
  set_bounds(outputs[0], [&](std::size_t, double size) { return 0x1p-22 * (size + most_added); });
}

void linear_bound(const Case& given, std::string_view /*candidate*/, Outputs& outputs) {
  const auto* const backward = std::get_if<InterpolateBackwardOptions>(&given.options);
  const auto* const resampling =
      backward != nullptr ? &backward->forward : std::get_if<InterpolateOptions>(&given.options);
  const Array& input = given.inputs[0];
  if (!ops::is_floating(input.desc().type())) return;
  const double axes = input.desc().rank() - 2;
  if (resampling == nullptr) {
    bound_by_magnitudes(given, 1e-5, outputs);
  } else if (resampling->mode == Interpolation::bicubic) {
    // Its weights have both signs, so magnitudes would cancel.
    bound_by_largest(outputs, axes * largest_finite(input.values()));
  } else if (resampling->mode > Interpolation::nearest_exact || backward != nullptr) {
    bound_by_magnitudes(given, axes * 1e-5, outputs);
  }
}

void map_bound(const Case& given, std::string_view /*candidate*/, Outputs& outputs) {
  if (!ops::is_floating(given.output.desc().type())) return;
  Case unsigned_terms = given;
  if (auto* const sum = std::get_if<ScaledSumOptions>(&unsigned_terms.options)) {
    for (double& scale : sum->scales) scale = std::abs(scale);
    bound_by_magnitudes(unsigned_terms, 0x1p-23 * static_cast<double>(given.inputs.size()),
                        outputs);
  } else if (const double alpha = std::get<MapOptions>(given.options).alpha; alpha != 1) {
    bound_by_magnitudes({Operator::add, MapOptions{.alpha = std::abs(alpha)}, given.inputs},
                        0x1p-23, outputs);
  } else if (given.op == Operator::pow) {
    set_bounds(outputs[0], [](std::size_t, double size) { return 2e-5 * size + FLT_MIN; });
  }
}

void reduction_bound(const Case& given, std::string_view candidate, Outputs& outputs) {
  if (!ops::is_floating(given.inputs[0].desc().type())) return;
  if (given.op == Operator::sum || given.op == Operator::mean) {
    linear_bound(given, candidate, outputs);
  } else if (given.op == Operator::cumsum) {
    bound_by_magnitudes(given, 1e-13, outputs);
  } else if (given.op == Operator::prod) {
    std::ranges::fill(outputs[0].bounds, FLT_MIN);
  } else if (given.op == Operator::vector_norm) {
    const double ord = std::abs(std::get<ReduceOptions>(given.options).ord);
    if (ord == 0 || std::isinf(ord)) return;
    const double share = ord == 1 || ord == 2 ? 1e-5 : 3e-5 / ord;
    set_bounds(outputs[0], [&](std::size_t, double size) { return share * size + 1e-30; });
  }
}

void softmax_bound(const Case& given, std::string_view /*candidate*/, Outputs& outputs) {
  set_bounds(outputs[0], [&](std::size_t, double size) {
    if (given.op == Operator::log_softmax) return 3e-6 + 2e-7 * size;
    // No element is farther below its line's maximum than the logarithm of its result.
    return size * (3e-6 - 2e-7 * std::log(std::max<double>(size, FLT_MIN))) + FLT_MIN;
  });
}

void norm_bound(const Case& given, std::string_view /*candidate*/, Outputs& outputs) {
  // The sum and the statistics.
  bound_by_largest(outputs, 1 + largest_finite(given.inputs[0].values()));
  if (given.op == Operator::local_response_norm) {
    set_bounds(outputs[0], [](std::size_t, double size) { return 1e-5 * size + FLT_MIN; });
    return;
  }
  const Dims& shape = given.inputs[0].shape();
  const bool over_rows = given.op <= Operator::rms_norm;
  const std::size_t run = over_rows ? 1 : product({shape.begin() + 2, shape.end()});
  const auto parameter = [&](std::size_t input, double otherwise) {
    input += given.op >= Operator::batch_norm ? 2 : 0;
    return has(given, input) ? given.inputs[input].values() : std::vector{otherwise};
  };
  const std::vector<double> weights = parameter(1, 1);
  const std::vector<double> biases = parameter(2, 0);
  set_bounds(outputs[0], [&](std::size_t i, double) {
    const double weight = weights[i / run % weights.size()];
    const double bias = biases[i / run % biases.size()];
    return 1e-5 * (std::abs(weight) + std::abs(outputs[0].values[i] - bias) + std::abs(bias)) +
           FLT_MIN;
  });
}

void norm_backward_bound(const Case& given, std::string_view /*candidate*/, Outputs& outputs) {
  const auto scales = norm_gradient_scales(given);
  for (std::size_t which = 0; which < outputs.size(); ++which) {
    set_bounds(outputs[which], [&](std::size_t i, double size) {
      return 1e-5 * scales[which][i] + 0x1p-23 * size + FLT_MIN;
    });
  }
}

void attention_bound(const Case& given, std::string_view /*candidate*/, Outputs& outputs) {
  Case wide{given.op, given.options, given.inputs};
  for (const int input : {0, 1}) wide.inputs[input] = widened(given.inputs[input]);
  wide.inputs[2] = widened(given.inputs[2], magnitude);
  const std::vector<double> means = reference(wide)[0].values();
  // The bound is for scores of a few units, and larger ones carry their own error.
  const double most_score = std::sqrt(static_cast<double>(given.inputs[0].shape().back())) *
                            largest_finite(given.inputs[0].values()) *
                            largest_finite(given.inputs[1].values());
  const double share = 1e-5 * std::max(most_score / 50, 1.0);
  set_bounds(outputs[0], [&](std::size_t i, double) { return share * means[i]; });
}

void activation_backward_bound(const Case& given, std::string_view /*candidate*/,
                               Outputs& outputs) {
  const std::vector<double> gradients = given.inputs[0].values();
  set_bounds(outputs[0], [&](std::size_t i, double size) {
    return 1e-5 * (size + std::abs(gradients[i])) + FLT_MIN;
  });
}

void recurrent_bound(const Case& /*given*/, std::string_view /*candidate*/, Outputs& outputs) {
  bound_by_largest(outputs, 1);
}

void gradient_bound(const Case& given, std::string_view /*candidate*/, Outputs& outputs) {
  // The manual gives these no bound. Their sums may cancel, and then keep the error of their terms.
  const auto count = static_cast<double>(
      given.inputs[given.inputs[0].desc().present() ? 0 : 3].desc().element_count());
  bound_by_largest(outputs, 1 + std::sqrt(count) / 4);
}

std::vector<Expected> expected_outputs(const Case& given, std::string_view candidate,
                                       Bound* bound) {
  const Steps steps(given.options);
  const bool fused = steps.size() > 0;
  Case bare = given;
  if (fused) {
    if (given.op == Operator::elementwise && has_exact_steps(given, {}))
      return exactly(reference(given));
    bare.inputs.resize(steps.first_operand(given.inputs));
    bare.change_steps([](Epilogue& epilogue, ActivationFn& activation) {
      epilogue.clear();
      activation = {};
    });
    bare.output = Array(TensorDesc(DataType::float32, given.output.shape()));
  }
  const std::vector<Array> results = reference(bare);
  Outputs outputs = exactly(results);
  bound(bare, candidate, outputs);
  if (fused && has_exact_steps(given, outputs)) return exactly(reference(given));

  for (Expected& output : outputs) {
    // A scale that overflows tells nothing of the error of a finite result.
    for (std::size_t i = 0; i < output.values.size(); ++i) {
      if (!std::isfinite(output.bounds[i]))
        output.bounds[i] = std::isfinite(output.values[i]) ? open : 0;
    }
  }
  if (fused) carry_through_steps(given, outputs[0]);
  allow_rounding(outputs[0], given.output.desc().type(), fused ? 1 : 2);
  for (std::size_t which = 1; which < outputs.size(); ++which)
    allow_rounding(outputs[which], results[which].desc().type(), 2);
  return outputs;
}

}  // namespace ranvier::test::fuzz
