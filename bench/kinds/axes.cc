// The kinds that work along some of a tensor's dimensions.

#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

std::int64_t parse_axis(const Modifiers& modifiers) {
  return modifiers.axis.empty() ? 1 : parse_size(modifiers.axis, "--axis", 0);
}

Case parse_softmax(std::string_view text, const Modifiers& modifiers) {
  const bool is_log = parse_choice(modifiers.alg, {"softmax", "logsoftmax"}, "--alg") == 1;
  const std::int64_t axis = parse_axis(modifiers);
  Case c;
  c.problem = {.op = is_log ? Operator::log_softmax : Operator::softmax,
               .options = SoftmaxOptions{axis},
               .inputs = parse_tensors(text, modifiers, 1)};
  c.ranges[0] = {0, 5};
  finish_case(modifiers, concat(is_log ? "log " : "", text, " @", axis), c);
  return c;
}

std::string draw_softmax(Random& random, Modifiers& modifiers) {
  modifiers.alg = random.pick({"", "", "", "logsoftmax"});
  if (random.one_in(4)) return dims_text(draw_images(random, modifiers));
  Dims shape = draw_tokens(random);
  if (random.one_in(4)) shape.back() = random.between(2, 100);
  return dims_text(shape);
}

Case parse_reduction(std::string_view text, const Modifiers& modifiers) {
  using enum Operator;
  constexpr Choice<Operator> algorithms[] = {
      {"sum", sum},  {"mean", mean},     {"max", amax},      {"min", amin},
      {"mul", prod}, {"argmax", argmax}, {"argmin", argmin}, {"norm_lp_sum", vector_norm}};
  const Operator op = parse_choice(modifiers.alg, algorithms, "--alg").value;
  if (!modifiers.p.empty() && op != vector_norm) fail("--p applies only to norm_lp_sum");
  const auto tensors = parse_tensors(text, modifiers, 2);
  const Dims& from = tensors[0].shape();
  const Dims& to = tensors[1].shape();
  const auto is_kept_or_reduced = [](auto before, auto after) {
    return after == before || after == 1;
  };
  if (from == to || !std::ranges::equal(from, to, is_kept_or_reduced)) {
    fail("the second shape must be the first with some sizes reduced to 1");
  }

  ReduceOptions options{.keepdim = true};
  if (!modifiers.p.empty()) options.ord = parse_real(modifiers.p, "--p");
  for (int dim = 0; dim < from.size(); ++dim) {
    if (from[dim] != to[dim]) options.dim.values.push_back(dim);
  }
  Case c;
  c.problem = {.op = op, .options = options, .inputs = {tensors[0]}};
  c.exact = op == amax || op == amin;
  // A sum that cancels has no scale to be checked against, and a product must stay in range.
  c.ranges[0] = op == prod ? Range{1, 0.01F} : Range{0.5F, 1};
  std::string axes;
  for (const auto dim : options.dim.values) axes += concat(dim);
  finish_case(modifiers,
              concat(op == vector_norm ? "norm" : name(op), " ", dims_text(from), " @", axes), c);
  return c;
}

std::string draw_reduction(Random& random, Modifiers& modifiers) {
  modifiers.alg = random.pick({"sum", "sum", "mean", "mean", "max", "min", "norm_lp_sum"});
  const Dims from = random.one_in(2) ? draw_tokens(random) : draw_images(random, modifiers);
  Dims to = from;
  while (to == from) {
    for (auto& size : to) size = random.one_in(2) ? 1 : size;
  }
  return concat(dims_text(from), ":", dims_text(to));
}

Case parse_concat(std::string_view text, const Modifiers& modifiers) {
  Case c;
  c.problem = {.op = Operator::cat,
               .options = DimOptions{parse_axis(modifiers)},
               .inputs = parse_tensors(text, modifiers)};
  c.exact = true;
  finish_case(modifiers, "", c);
  c.shape = concat(c.problem.inputs.size(), ">", dims_text(c.output().shape()), " @",
                   parse_axis(modifiers), c.shape);
  return c;
}

std::string draw_concat(Random& random, Modifiers& modifiers) {
  Dims shape = draw_images(random, modifiers);
  std::string text = dims_text(shape);
  for (int more = random.pick({1, 1, 2, 3}); more > 0; --more) {
    if (random.one_in(2)) shape[1] = random.channels();
    text += ":" + dims_text(shape);
  }
  return text;
}

Case parse_shuffle(std::string_view text, const Modifiers& modifiers) {
  Case c;
  c.problem = {.op = Operator::channel_shuffle, .inputs = parse_tensors(text, modifiers, 1)};
  const TensorDesc& input = c.input(0);
  const auto size = modifiers.group.empty() ? 1 : parse_size(modifiers.group, "--group");
  if (input.rank() < 2 || input.size(1) % size != 0) {
    fail("--group=", size, " must divide the second dimension");
  }
  c.problem.options = ShuffleOptions{input.size(1) / size};
  c.exact = true;
  finish_case(modifiers, concat(text, " g", input.size(1) / size), c);
  return c;
}

std::string draw_shuffle(Random& random, Modifiers& modifiers) {
  Dims shape = draw_images(random, modifiers);
  const std::int64_t groups = random.pick({2, 2, 3, 4, 8});
  const std::int64_t size = (shape[1] + groups - 1) / groups;
  modifiers.group = concat(size);
  shape[1] = size * groups;
  return dims_text(shape);
}

}  // namespace

const Kind softmax_kind{
    .name = "softmax",
    .help = "Softmax and log-softmax along --axis, such as 1536x128",
    .modifiers = "dir alg axis dt stag dtag",
    .parse = parse_softmax,
    .draw = draw_softmax,
};

const Kind reduction_kind{
    .name = "reduction",
    .help = "Reductions from one shape to another, such as 128x768:128x1",
    .modifiers = "alg p dt stag dtag",
    .parse = parse_reduction,
    .draw = draw_reduction,
};

const Kind concat_kind{
    .name = "concat",
    .help = "Tensors joined along --axis, such as 1x64x56x56:1x32x56x56",
    .modifiers = "axis dt stag dtag",
    .parse = parse_concat,
    .draw = draw_concat,
};

const Kind shuffle_kind{
    .name = "shuffle",
    .help = "Channel shuffles, such as --group=58 1x116x28x28",
    .modifiers = "group dt stag dtag",
    .parse = parse_shuffle,
    .draw = draw_shuffle,
};

}  // namespace ranvier::bench
