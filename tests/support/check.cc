#include "support/check.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/integer.h"
#include "support/gpu.h"

namespace ranvier::test {
namespace {

Array float32_reference(Case given) {
  if (given.output.desc().present())
    given.output = given.output.converted({DataType::float32, given.output.shape()});
  Problem problem = given.problem();
  problem.outputs = {
      {DataType::float32, infer_outputs(problem.op, problem.options, problem.inputs)[0].shape()}};
  return given.run(Plan(problem, "reference"));
}

/// The same computation on magnitudes, with no activations. Those that `add_random_steps` draws
/// are no larger than their argument and have slopes near 1, so this scales every error.
std::vector<double> magnitudes(Case given) {
  const auto magnitude = [](double value) { return std::abs(value); };
  for (Array& input : given.inputs) input = input.converted(input.desc(), magnitude);
  given.output = given.output.converted(given.output.desc(), magnitude);
  given.change_steps([](Epilogue& epilogue, ActivationFn& activation) {
    for (Step& step : epilogue) step = {step.kind, {}, std::abs(step.scale)};
    activation = {};
  });
  return float32_reference(given).values();
}

/// The contract lets a weight that is not finite give NaN where it meets only padding, and ACL's
/// convolutions do. This puts the expected values in place of such a filter's NaNs.
void excuse_padding(const Case& given, const Dims& shape, const std::vector<double>& expected,
                    std::vector<double>& actual) {
  const Dims& filters = given.inputs[1].shape();
  const std::vector<double> weights = given.inputs[1].values();
  const Index plane = product({shape.end() - (filters.size() - 2), shape.end()});
  const Index depth = std::ssize(weights) / filters[0];
  const auto is_finite = [](double weight) { return std::isfinite(weight); };
  for (Index i = 0; i < std::ssize(actual); ++i) {
    if (!std::isnan(actual[i])) continue;
    const auto first = weights.begin() + i / plane % filters[0] * depth;
    if (!std::all_of(first, first + depth, is_finite)) actual[i] = expected[i];
  }
}

/// How many terms an output sums, at most.
Index depth_of(const Case& given) {
  if (!given.has_weights()) return 0;
  const TensorDesc& input = given.inputs[0].desc();
  if (const auto* const product = std::get_if<MatmulOptions>(&given.options))
    return input.size(product->transpose_a && input.rank() > 1 ? -2 : -1);
  const TensorDesc& weights = given.inputs[1].desc();
  const Index filters = weights.size(given.op <= Operator::conv3d ? 0 : 1);
  return weights.element_count() / std::max<Index>(filters, 1);
}

void for_each_cpu_result(const Case& given, const ResultCheck& check) {
  for_each_plan(given, [&](const Plan& plan) {
    const Array result = given.run(plan);
    check(result, plan.candidate());
    EXPECT_TRUE(result.gaps_are_intact());
  });
  if (!given.has_weights()) return;
  SCOPED_TRACE("as a layer");
  const Array output = given.fresh_output(given.inferred_output());
  check(output, run_as_layer(given, given.views(), output));
}

void for_each_gpu_result(const Case& given, const ResultCheck& check) {
  std::optional<Plan> accepted;
  for_each_gpu_plan(given.problem(), [&](const Plan& plan) {
    check(GpuCall(given, plan).run()[0], "cuda_" + std::string(plan.candidate()));
    accepted = plan;
  });
  if (!given.has_weights() || !accepted) return;
  // A plan with nothing to write accepts any layout, but a layer must still copy its weights.
  if (accepted->problem().outputs[0].element_count() == 0) return;
  SCOPED_TRACE("on the GPU, as a layer");
  const GpuCall call(given, *accepted);
  const std::string_view candidate = run_as_layer(given, call.input_views(), call.outputs[0]);
  check(call.results()[0], "cuda_" + std::string(candidate));
}

}  // namespace

Problem Case::problem(bool constant_weights) const {
  Problem result{.op = op, .options = options, .constant_weights = constant_weights};
  for (const Array& input : inputs) result.inputs.push_back(input.desc());
  if (!output.desc().present()) return result;
  result.outputs = infer_outputs(op, options, result.inputs);
  result.outputs[0] = output.desc();
  return result;
}

void Case::change_steps(const std::function<void(Epilogue&, ActivationFn&)>& change) {
  std::visit(
      [&](auto& each) {
        if constexpr (requires { each.epilogue; }) change(each.epilogue, each.activation);
      },
      options);
}

Array Case::fresh_output(const TensorDesc& inferred) const {
  if (!output.desc().present()) return Array(inferred);
  Array copy(output.desc());
  std::ranges::copy(output.bytes(), copy.bytes().begin());
  return copy;
}

std::vector<Array> Case::run_all(const Plan& plan, Resources resources) const {
  const Buffer packed = packed_weights(plan, views());
  resources.packed = packed;
  const Array scratch = scratch_memory(plan.scratch_bytes());
  if (resources.scratch.empty() && resources.pool == nullptr) resources.scratch = scratch.bytes();
  std::vector outputs{fresh_output(plan.problem().outputs[0])};
  for (const TensorDesc& other : std::span(plan.problem().outputs).subspan(1))
    outputs.emplace_back(other);
  plan.run(views(), std::vector<View>(outputs.begin(), outputs.end()), resources);
  return outputs;
}

Buffer packed_weights(const Plan& plan, List<ConstView> inputs) {
  Buffer packed(plan.packed_bytes());
  if (packed.size() > 0) plan.pack(inputs[1], packed);
  return packed;
}

std::string_view run_as_layer(const Case& given, List<ConstView> views, const View& output) {
  const std::size_t own = std::min(views.size(), signature(given.op).inputs.size());
  const Layer layer(given.op, given.options, views[1], views.size() > 2 ? views[2] : ConstView(),
                    views.first(own).subspan(std::min<std::size_t>(own, 3)));
  const auto operands = views.subspan(own);
  std::vector<TensorDesc> descs;
  for (const ConstView& operand : operands) descs.push_back(operand.desc);
  layer(views[0], output, operands);
  if (!given.output.desc().present()) {
    EXPECT_EQ(layer.output_desc(views[0].desc, descs), output.desc);
  }
  return layer.plan(views[0].desc, output.desc, descs).candidate();
}

Array scratch_memory(std::size_t bytes) {
  return Array(TensorDesc(DataType::float32, {static_cast<Index>(bytes / sizeof(float))}));
}

void for_each_isa(const std::function<void()>& body, Levels levels) {
  if (!tests_cpu()) {
    body();
    return;
  }
  for (const Isa each : supported_isas()) {
    if (levels == Levels::bases && each != base_of(each)) continue;
    SCOPED_TRACE(name(each));
    set_max_isa(each);
    body();
  }
}

void for_each_plan(const Case& given, const std::function<void(const Plan&)>& visit) {
  for (const bool constant : {false, true}) {
    if (constant && !given.has_weights()) return;
    const Problem problem = given.problem(constant);
    for (const auto& [candidate, refusal] : candidates(problem)) {
      if (!refusal.empty() || candidate == "reference") continue;
      SCOPED_TRACE(std::string(candidate) + (constant ? ", constant weights" : ""));
      visit(Plan(problem, candidate));
    }
  }
}

void for_each_result(const Case& given, const ResultCheck& check) {
  SCOPED_TRACE(to_string(given.problem()));
  const Levels levels = ops::is_quantized_product(given.op) ? Levels::all : Levels::bases;
  if (tests_cpu()) for_each_isa([&] { for_each_cpu_result(given, check); }, levels);
  for_each_gpu_result(given, check);
}

void expect_values(const Case& given, const std::vector<double>& expected, double tolerance) {
  const auto check = [&](const Array& result, std::string_view) {
    EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t) { return tolerance; }));
  };
  check(given.run("reference"), "reference");
  for_each_result(given, check);
}

void expect_accurate(const Case& given) {
  const Array reference = float32_reference(given);
  const std::vector<double> expected = reference.values();
  const std::vector<double> own = magnitudes(given);
  std::vector<double> largest = own;
  if (given.op <= Operator::conv_transpose3d && !own.empty()) {
    const Dims& shape = reference.shape();
    const Index plane = product({shape.end() - (given.inputs[1].desc().rank() - 2), shape.end()});
    spread_largest(largest, plane);
  }
  for_each_result(given, [&](const Array& result, std::string_view candidate) {
    const bool tiled = candidate.starts_with("winograd") || candidate == "acl_winograd";
    const std::vector<double>& scale = tiled ? largest : own;
    const bool cuda = candidate.starts_with("cuda_");
    // cuBLAS and cuDNN do not block their sums. Terms of one sign get the textbook bound, which is
    // one rounding for each term; where terms cancel, this adds next to nothing.
    const double drift = cuda ? 0x1p-24 * static_cast<double>(depth_of(given)) : 0;
    std::vector<double> actual = result.values();
    if (candidate.starts_with("acl_") || (cuda && given.op <= Operator::conv3d))
      excuse_padding(given, result.shape(), expected, actual);
    const DataType type = result.desc().type();
    EXPECT_TRUE(are_close(actual, expected, [&](std::size_t i) {
      return 1e-5 * scale[i] + drift * std::abs(expected[i]) + rounding_error(type, expected[i]);
    }));
  });
}

void add_random_steps(Random& random, Case& given) {
  const TensorDesc inferred = given.inferred_output();
  const auto type = [&] { return random.float_type(0.15); };
  given.output =
      random.array(random.chance(0.5) ? inferred : random.layout(type(), inferred.shape()));
  const auto activation = [&] {
    return random.pick<ActivationFn>({Activation::relu,
                                      Activation::relu,
                                      {Activation::clip, -1, 2},
                                      Activation::tanh,
                                      Activation::silu,
                                      Activation::abs});
  };
  const auto operand = [&] {
    if (random.chance(0.4)) return random.array(given.output.desc());
    Dims shape(inferred.shape().begin() + random.between(0, std::min(inferred.rank(), 2)),
               inferred.shape().end());
    for (Index& size : shape) size = random.chance(0.5) ? 1 : size;
    return random.array(random.layout(type(), shape));
  };
  given.change_steps([&](Epilogue& epilogue, ActivationFn& last) {
    for (Index count = random.pick({0, 0, 1, 1, 2, 4}); count > 0; --count) {
      epilogue.push_back(random.pick({Step::add(), Step::add(), Step::mul(), Step::accumulate(),
                                      Step::accumulate(-0.5F), Step::apply(activation())}));
      if (!epilogue.back().takes_operand()) continue;
      if (given.has_weights() && given.inputs.size() < 3) given.inputs.resize(3);
      given.inputs.push_back(operand());
    }
    if (random.chance(0.5)) last = activation();
  });
}

double rounding_error(DataType type, double value) {
  const double size = std::abs(value);
  if (type == DataType::bfloat16) return 0x1p-8 * size;
  if (type != DataType::float16) return 0;
  return size > 65504 ? HUGE_VAL : std::max(0x1p-11 * size, 0x1p-25);
}

testing::AssertionResult are_close(const std::vector<double>& actual,
                                   const std::vector<double>& expected,
                                   const std::function<double(std::size_t)>& bound) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " elements, not " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const bool close = std::isfinite(expected[i])
                           ? std::abs(actual[i] - expected[i]) <= bound(i)
                           : std::isnan(actual[i]) && std::isnan(expected[i]);
    if (actual[i] != expected[i] && !close) {
      return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not "
                                         << expected[i] << " within " << bound(i);
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult fails_with(const std::function<void()>& body,
                                    std::initializer_list<std::string_view> words) {
  try {
    body();
  } catch (const Error& error) {
    for (const std::string_view word : words) {
      if (std::string_view(error.what()).find(word) == std::string_view::npos) {
        return testing::AssertionFailure() << '"' << error.what() << "\" lacks \"" << word << '"';
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace ranvier::test
