#include "input/post_ops.h"

#include <cmath>
#include <utility>

#include "input/modifiers.h"
#include "text.h"

namespace ranvier::bench {
namespace {

Activation activation_named(std::string_view algorithm) {
  constexpr std::pair<std::string_view, Activation> benchdnn_names[] = {
      {"logistic", Activation::sigmoid}, {"gelu_erf", Activation::gelu},
      {"swish", Activation::silu},       {"soft_relu", Activation::softplus},
      {"clip_v2", Activation::clip},
  };
  for (const auto& [spelling, activation] : benchdnn_names) {
    if (algorithm == spelling) return activation;
  }
  const auto activation = parse<Activation>(algorithm, "activation");
  if (activation == Activation::none) fail("'none' is not an activation");
  return activation;
}

/// The dimensions, one bit each, along which a binary step's operand varies.
std::int64_t parse_mask(std::string_view policy, int channel_dim, int rank) {
  const std::int64_t all = (std::int64_t{1} << rank) - 1;
  if (policy.empty() || policy == "common") return 0;
  if (policy == "per_tensor") return all;
  if (policy == "per_oc") return all & (std::int64_t{1} << channel_dim);

  constexpr std::string_view per_dim = "per_dim_";
  std::int64_t mask = 0;
  if (policy.starts_with(per_dim)) {
    for (const char& digit : policy.substr(per_dim.size())) {
      mask |= std::int64_t{1} << parse_size({&digit, 1}, "a dimension of per_dim_", 0);
    }
  } else {
    mask = parse_size(policy, "a mask other than common, per_oc, per_tensor or per_dim_N", 0);
  }
  if (mask > all) fail("the mask '", policy, "' goes past the output's ", rank, " dimensions");
  return mask;
}

TensorDesc operand_desc(const TensorDesc& output, DataType type, std::int64_t mask,
                        std::string_view tag) {
  Dims shape = output.shape();
  for (int dim = 0; dim < shape.size(); ++dim) {
    if ((mask >> dim) % 2 == 0) shape[dim] = 1;
  }
  if (shape == output.shape() && !names_layout(tag)) {
    return {type, shape, output.strides(), output.blocks()};
  }
  return tagged(type, shape, tag);
}

/// An 8-bit output is summed as a quantized operand that is the output itself.
void append_quantized_sum(const std::string& scale, const std::string& zero_point, Case& c,
                          Quantization earlier) {
  if (c.summed_input) fail("an 8-bit output takes one sum");
  if (!scale.empty()) earlier.scale = parse_real(scale, "the scale of sum");
  if (!zero_point.empty())
    earlier.zero_point = std::lround(parse_real(zero_point, "the zero point of sum"));
  c.summed_input = c.problem.inputs.size();
  c.problem.inputs.push_back(c.output());
  c.epilogue.push_back(Step::add(earlier));
}

}  // namespace

ActivationFn parse_activation(std::string_view algorithm, std::string_view alpha,
                              std::string_view beta) {
  const auto first = [&](float fallback) {
    return alpha.empty() ? fallback : parse_real(alpha, "alpha");
  };
  const auto second = [&](float fallback) {
    return beta.empty() ? fallback : parse_real(beta, "beta");
  };
  const auto require = [&](bool holds, std::string_view values) {
    if (!holds) fail("Ranvier has ", algorithm, " only with ", values);
  };

  const ActivationFn usual = activation_named(algorithm);
  switch (usual.kind) {
    case Activation::relu:
      return first(0) == 0 ? usual : ActivationFn(Activation::leaky_relu, first(0));
    case Activation::leaky_relu:
    case Activation::elu:
    case Activation::softplus: return {usual.kind, first(usual.alpha)};
    case Activation::linear:
    case Activation::clip:
    case Activation::hardsigmoid: return {usual.kind, first(usual.alpha), second(usual.beta)};
    case Activation::pow:  // benchdnn's is alpha x^beta.
      require(first(1) == 1, "alpha 1");
      return {usual.kind, second(1)};
    case Activation::silu: require(first(1) == 1, "alpha 1"); return usual;
    case Activation::hardswish:
      require(std::abs(first(1.0F / 6) - 1.0F / 6) < 1e-3F && second(0.5F) == 0.5F,
              "alpha 1/6 and beta 0.5");
      return usual;
    default: require(first(0) == 0 && second(0) == 0, "no parameters"); return usual;
  }
}

void append_post_ops(std::string_view text, int channel_dim, Case& c,
                     const Quantization& of_output) {
  for (const auto& step : text.empty() ? std::vector<std::string>() : split(text, '+')) {
    auto fields = split(step, ':');
    const std::string kind = fields.front();
    const auto expect_at_most = [&](std::size_t count, std::string_view form) {
      if (fields.size() > count) fail("the post-op '", step, "' must have the form ", kind, form);
      fields.resize(count);
    };

    if (kind == "sum" && of_output.present()) {
      expect_at_most(3, "[:SCALE[:ZERO_POINT]]");
      append_quantized_sum(fields[1], fields[2], c, of_output);
    } else if (kind == "sum") {
      expect_at_most(2, "[:SCALE]");
      c.epilogue.push_back(
          Step::accumulate(fields[1].empty() ? 1 : parse_real(fields[1], "the scale of sum")));
    } else if (kind == "add" || kind == "mul") {
      expect_at_most(4, ":TYPE[:MASK[:TAG]]");
      const auto mask = parse_mask(fields[2], channel_dim, c.output().rank());
      const DataType type =
          parse_type(fields[1], of_output.present() ? DataType::float32 : c.output().type());
      c.problem.inputs.push_back(operand_desc(c.output(), type, mask, fields[3]));
      const Quantization as_it_is{has_8_bits(type) ? type : DataType::none};
      c.epilogue.push_back(kind == "add" ? Step::add(as_it_is) : Step::mul(as_it_is));
    } else {
      expect_at_most(3, "[:ALPHA[:BETA]]");
      c.epilogue.push_back(Step::apply(parse_activation(kind, fields[1], fields[2])));
    }
  }
  if (of_output.present()) c.epilogue.push_back(Step::quantize(of_output));
}

}  // namespace ranvier::bench
