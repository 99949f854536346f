// The kinds that combine several tensors, element by element.

#include "input/post_ops.h"
#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

TensorDesc as_boolean(const TensorDesc& desc) {
  return {DataType::boolean, desc.shape(), desc.strides(), desc.blocks()};
}

/// The scales keep most results in range, and their odd denominators keep all of them off ties.
Case integer_binary(Operator op, const std::vector<TensorDesc>& inputs,
                    const Modifiers& modifiers) {
  const bool adds = op == Operator::add;
  if (!adds && op != Operator::mul) fail("--alg must be add or mul for 8-bit tensors");
  const auto of = [&](const TensorDesc& desc) {
    return Quantization{desc.type(), adds ? 1.0F / 3 : 1.0F / 15};
  };
  const TensorDesc& first = inputs[0];
  Case c;
  c.problem = {
      .op = Operator::elementwise,
      .inputs = inputs,
      .outputs = {names_layout(modifiers.dtag) ? tagged(first.type(), first.shape(), modifiers.dtag)
                                               : first}};
  c.first_operand = inputs.size();
  c.epilogue = {Step::dequantize(of(first)),
                adds ? Step::add(of(inputs[1])) : Step::mul(of(inputs[1]))};
  append_post_ops(modifiers.post_ops, /*channel_dim=*/1, c, {first.type()});
  c.problem.options = ElementwiseOptions{.epilogue = c.epilogue};
  return c;
}

Case parse_binary(std::string_view text, const Modifiers& modifiers) {
  using enum Operator;
  constexpr Choice<Operator> algorithms[] = {
      {"add", add},     {"sub", sub}, {"mul", mul},      {"div", div},    {"max", maximum},
      {"min", minimum}, {"eq", eq},   {"ne", ne},        {"lt", lt},      {"le", le},
      {"gt", gt},       {"ge", ge},   {"select", where}, {"where", where}};
  const auto [algorithm, op] = parse_choice(modifiers.alg, algorithms, "--alg");
  const bool has_condition = op == where && std::ranges::count(text, ':') == 2;
  auto inputs = parse_tensors(text, modifiers, has_condition ? 3 : 2);
  if (has_8_bits(inputs[0].type())) {
    Case c = integer_binary(op, inputs, modifiers);
    c.shape = concat(algorithm, " ", text, describe_formats(modifiers));
    return c;
  }
  if (op == where) {
    const TensorDesc condition = as_boolean(has_condition ? inputs.back() : inputs.front());
    inputs = {condition, inputs[0], inputs[1]};
  }

  Case c;
  c.problem = {.op = op, .options = MapOptions{}, .inputs = inputs};
  if (op == div) c.ranges[1] = {3, 2};
  const auto shapes = split(text, ':');
  finish_case(modifiers, concat(algorithm, " ", shapes[0] == shapes[1] ? shapes[0] : text), c);
  c.exact = c.epilogue.empty() && op != div;
  return c;
}

std::string draw_binary(Random& random, Modifiers& modifiers) {
  modifiers.alg =
      random.pick({"add", "add", "add", "mul", "mul", "sub", "div", "max", "lt", "select"});
  const Dims shape = random.one_in(2) ? draw_tokens(random) : draw_images(random, modifiers);
  Dims other = shape;
  if (!random.one_in(3)) {
    for (auto& size : other) size = random.one_in(2) ? 1 : size;
  }
  return concat(dims_text(shape), ":", dims_text(other));
}

Case parse_prelu(std::string_view text, const Modifiers& modifiers) {
  const auto tensors = parse_tensors(text, modifiers, 2);
  const TensorDesc& slopes = tensors[1];
  if (slopes.rank() != tensors[0].rank() || slopes.rank() < 2 ||
      slopes.element_count() != slopes.size(1)) {
    fail("the slopes must have the input's rank, and vary along its second dimension alone");
  }
  Case c;
  c.problem = {.op = Operator::prelu,
               .options = MapOptions{},
               .inputs = {tensors[0], TensorDesc(slopes.type(), {slopes.size(1)})}};
  finish_case(modifiers, concat(dims_text(tensors[0].shape()), ":", slopes.size(1)), c);
  return c;
}

std::string draw_prelu(Random& random, Modifiers& modifiers) {
  const Dims shape = draw_images(random, modifiers);
  return concat(dims_text(shape), ":", dims_text({1, random.one_in(4) ? 1 : shape[1], 1, 1}));
}

Case parse_sum(std::string_view text, const Modifiers& modifiers) {
  const std::size_t count = std::max(
      {std::size_t{2}, split(modifiers.sdt, ':').size(), split(modifiers.scales, ':').size()});
  ScaledSumOptions options;
  std::string shapes;
  for (const auto& scale : one_for_each(modifiers.scales, count, "--scales")) {
    options.scales.push_back(scale.empty() ? 1 : parse_real(scale, "--scales"));
    shapes += concat(shapes.empty() ? "" : ":", dims_text(parse_dims(text)));
  }
  Case c;
  c.problem = {
      .op = Operator::scaled_sum, .options = options, .inputs = parse_tensors(shapes, modifiers)};
  finish_case(modifiers, concat(count, " of ", text), c);
  return c;
}

std::string draw_sum(Random& random, Modifiers& modifiers) {
  modifiers.scales = random.pick({"1:1", "0.25:0.75", "1:1:1", "0.5:0.25:0.25", "1:1:1:1"});
  return dims_text(draw_images(random, modifiers));
}

}  // namespace

const Kind binary_kind{
    .name = "binary",
    .help = "Arithmetic, comparisons and selection, such as 128x768:1x768",
    .modifiers = "alg dt sdt stag dtag attr-post-ops",
    .parse = parse_binary,
    .draw = draw_binary,
};

const Kind prelu_kind{
    .name = "prelu",
    .help = "PReLU, such as 1x64x56x56:1x64x1x1",
    .modifiers = "dir dt stag dtag attr-post-ops",
    .parse = parse_prelu,
    .draw = draw_prelu,
};

const Kind sum_kind{
    .name = "sum",
    .help = "Scaled sums of tensors of one shape, such as --scales=1:0.5:2 1x64x56x56",
    .modifiers = "scales dt sdt stag dtag attr-post-ops",
    .parse = parse_sum,
    .draw = draw_sum,
};

}  // namespace ranvier::bench
