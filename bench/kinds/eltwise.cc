#include "input/post_ops.h"
#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

Case parse_eltwise(std::string_view text, const Modifiers& modifiers) {
  const std::string algorithm = modifiers.alg.empty() ? "relu" : modifiers.alg;
  const ActivationFn function = parse_activation(algorithm, modifiers.alpha, modifiers.beta);
  const TensorDesc desc = tagged(parse_type(modifiers.dt), parse_dims(text), modifiers.stag);

  Case c;
  c.problem = {.op = Operator::elementwise, .inputs = {desc}, .outputs = {desc}};
  // As in benchdnn, integers stand for themselves.
  const Quantization integers{has_8_bits(desc.type()) ? desc.type() : DataType::none};
  if (integers.present()) c.epilogue.push_back(Step::dequantize(integers));
  c.epilogue.push_back(Step::apply(function));
  append_post_ops(modifiers.post_ops, /*channel_dim=*/1, c, integers);
  c.problem.options = ElementwiseOptions{.epilogue = c.epilogue};

  // Wide enough to reach each function's tails, and inside its domain.
  const bool needs_positive = function.kind == Activation::log ||
                              function.kind == Activation::sqrt || function.kind == Activation::pow;
  if (!integers.present()) c.ranges[0] = {needs_positive ? 5.01F : 0, 5};
  c.shape = concat(algorithm, " ", text, describe_formats(modifiers));
  return c;
}

std::string draw_eltwise(Random& random, Modifiers& modifiers) {
  modifiers.alg = random.pick({"relu", "tanh", "elu", "logistic", "gelu_erf", "gelu_tanh", "swish",
                               "mish", "hardswish", "soft_relu", "exp", "log"});
  return draw_feature_maps(random);
}

}  // namespace

const Kind eltwise_kind{
    .name = "eltwise",
    .help = "Activations of a tensor, such as 1x64x56x56",
    .modifiers = "dir alg alpha beta dt stag attr-post-ops",
    .parse = parse_eltwise,
    .expect = same_element,
    .draw = draw_eltwise,
};

}  // namespace ranvier::bench
