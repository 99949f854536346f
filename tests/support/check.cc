#include "support/check.h"

#include <algorithm>
#include <cmath>

#include "core/integer.h"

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

void run_as_layer(const Case& given,
                  const std::function<void(const Array&, std::string_view)>& check) {
  SCOPED_TRACE("as a layer");
  const std::vector<ConstView> views = given.views();
  const Layer layer(given.op, given.options, views[1], views.size() > 2 ? views[2] : ConstView());
  const auto operands = std::span(views).subspan(std::min<std::size_t>(views.size(), 3));
  std::vector<TensorDesc> descs;
  for (const ConstView& operand : operands) descs.push_back(operand.desc);
  const Array output = given.fresh_output(layer.output_desc(views[0].desc, descs));
  layer(views[0], output, operands);
  check(output, layer.plan(views[0].desc, output.desc(), descs).candidate());
}

}  // namespace

Problem Case::problem(bool constant_weights) const {
  Problem result{.op = op, .options = options, .constant_weights = constant_weights};
  for (const Array& input : inputs) result.inputs.push_back(input.desc());
  if (output.desc().present()) result.outputs = {output.desc()};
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

Array Case::run(const Plan& plan, Resources resources) const {
  const Buffer packed = packed_weights(plan, views());
  resources.packed = packed;
  const Array scratch = scratch_memory(plan.scratch_bytes());
  if (resources.scratch.empty() && resources.pool == nullptr) resources.scratch = scratch.bytes();
  Array result = fresh_output(plan.problem().outputs[0]);
  std::vector<Array> outputs{result};
  for (const TensorDesc& other : std::span(plan.problem().outputs).subspan(1))
    outputs.emplace_back(other);
  plan.run(views(), std::vector<View>(outputs.begin(), outputs.end()), resources);
  return result;
}

Buffer packed_weights(const Plan& plan, List<ConstView> inputs) {
  Buffer packed(plan.packed_bytes());
  if (packed.size() > 0) plan.pack(inputs[1], packed);
  return packed;
}

Array scratch_memory(std::size_t bytes) {
  return Array(TensorDesc(DataType::float32, {static_cast<Index>(bytes / sizeof(float))}));
}

void for_each_isa(const std::function<void()>& body) {
  for (const Isa each : supported_isas()) {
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

void for_each_result(const Case& given,
                     const std::function<void(const Array&, std::string_view)>& check) {
  SCOPED_TRACE(to_string(given.problem()));
  for_each_isa([&] {
    for_each_plan(given, [&](const Plan& plan) {
      const Array result = given.run(plan);
      check(result, plan.candidate());
      EXPECT_TRUE(result.gaps_are_intact());
    });
    if (given.has_weights()) run_as_layer(given, check);
  });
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
    for (auto first = largest.begin(); first != largest.end(); first += plane) {
      double most = 0;
      for (const double value : std::span(first, plane))
        most = std::isfinite(value) ? std::max(most, value) : most;
      std::fill_n(first, plane, most);
    }
  }
  for_each_result(given, [&](const Array& result, std::string_view candidate) {
    const bool tiled = candidate.starts_with("winograd") || candidate == "acl_winograd";
    const std::vector<double>& scale = tiled ? largest : own;
    std::vector<double> actual = result.values();
    if (candidate.starts_with("acl_")) excuse_padding(given, result.shape(), expected, actual);
    EXPECT_TRUE(are_close(actual, expected, [&](std::size_t i) {
      return 1e-5 * scale[i] + rounding_error(result.desc().type(), expected[i]);
    }));
  });
}

void add_random_steps(Random& random, Case& given) {
  const Problem problem = given.problem();
  const TensorDesc inferred = infer_outputs(problem.op, problem.options, problem.inputs)[0];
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
