// The primitives of the kinds that are bound by memory.

#include <map>

#include "kinds/gradients.h"
#include "peers/onednn_sequence.h"

namespace ranvier::bench::onednn {
namespace {

using Algorithm = dnnl::algorithm;
using Attr = dnnl::primitive_attr;
using Flags = dnnl::normalization_flags;

/// Appends a primitive that takes the first input to the output.
void append_unary(Sequence& s, const dnnl::primitive_desc_base& description) {
  s.append(description, {{DNNL_ARG_SRC, s.input(0)}, {DNNL_ARG_DST, s.output()}});
}

/// A norm's input: the first, or its sum with the last before the operands.
dnnl::memory norm_input(Sequence& s, const Case& c) {
  dnnl::memory input = s.input(0);
  const dnnl::memory skip = s.input(c.first_operand - 1);
  if (!skip) return input;
  const Desc desc = input.get_desc();
  dnnl::memory sum = s.allocate(desc);
  s.append(dnnl::binary::primitive_desc(s.engine(), Algorithm::binary_add, desc, desc, desc),
           {{DNNL_ARG_SRC_0, input}, {DNNL_ARG_SRC_1, skip}, {DNNL_ARG_DST, sum}});
  return sum;
}

dnnl::primitive_desc_base describe_norm(const Sequence& s, const Case& c, Flags flags,
                                        const Attr& attr) {
  const Desc from = to_desc(c.input(0));
  const Desc to = to_desc(c.output());
  const auto groups = [&](std::int64_t count, double eps) {
    return dnnl::group_normalization_forward::primitive_desc(s.engine(), inference, from, to, count,
                                                             static_cast<float>(eps), flags, attr);
  };
  switch (c.problem.op) {
    case Operator::group_norm:
      return groups(c.options<GroupNormOptions>().num_groups, c.options<GroupNormOptions>().eps);
    case Operator::instance_norm:
      return groups(c.input(0).size(1), c.options<InstanceNormOptions>().eps);
    case Operator::batch_norm:
      return dnnl::batch_normalization_forward::primitive_desc(
          s.engine(), inference, from, to, static_cast<float>(c.options<BatchNormOptions>().eps),
          flags, attr);
    default:
      return dnnl::layer_normalization_forward::primitive_desc(
          s.engine(), inference, from, to,
          static_cast<float>(c.options<LayerNormOptions>().eps.value_or(0)), flags, attr);
  }
}

/// The inputs end in the scale, the shift and the residual. Given statistics come before those.
void append_norm(Sequence& s, const Case& c, const Attr& attr) {
  const dnnl::memory source = norm_input(s, c);
  const dnnl::memory scale = s.input(c.first_operand - 3);
  const dnnl::memory shift = s.input(c.first_operand - 2);
  s.append(describe_norm(s, c, norm_flags(c), attr), {{DNNL_ARG_SRC, source},
                                                      {DNNL_ARG_SCALE, scale},
                                                      {DNNL_ARG_SHIFT, shift},
                                                      {DNNL_ARG_DST, s.output()}});
  if (c.kind == &bnorm_kind && c.input(1).present()) {
    s.bind(DNNL_ARG_MEAN, s.input(1));
    s.bind(DNNL_ARG_VARIANCE, s.input(2));
  }
}

void append_lrn(Sequence& s, const Case& c, const Attr& attr) {
  const auto& options = c.options<LocalResponseNormOptions>();
  if (options.size % 2 == 0) refuse("its window differs at even sizes");
  const dnnl::memory source = norm_input(s, c);
  s.append(dnnl::lrn_forward::primitive_desc(
               s.engine(), inference, Algorithm::lrn_across_channels, source.get_desc(),
               to_desc(c.output()), options.size, static_cast<float>(options.alpha),
               static_cast<float>(options.beta), static_cast<float>(options.k), attr),
           {{DNNL_ARG_SRC, source}, {DNNL_ARG_DST, s.output()}});
}

void append_softmax(Sequence& s, const Case& c, const Attr& attr) {
  append_unary(s,
               dnnl::softmax_forward::primitive_desc(
                   s.engine(), inference, algorithm_of(c.problem.op), to_desc(c.input(0)),
                   to_desc(c.output()), static_cast<int>(c.options<SoftmaxOptions>().dim), attr));
}

void append_reduction(Sequence& s, const Case& c, const Attr& attr) {
  append_unary(s,
               dnnl::reduction::primitive_desc(
                   s.engine(), algorithm_of(c.problem.op), to_desc(c.input(0)), to_desc(c.output()),
                   static_cast<float>(c.options<ReduceOptions>().ord), /*eps=*/0, attr));
}

void append_shuffle(Sequence& s, const Case& c, const Attr& attr) {
  const auto group_size = static_cast<int>(c.output().size(1) / c.options<ShuffleOptions>().factor);
  append_unary(
      s, dnnl::shuffle_forward::primitive_desc(s.engine(), inference, to_desc(c.input(0)),
                                               to_desc(c.output()), /*axis=*/1, group_size, attr));
}

void append_resampling(Sequence& s, const Case& c, const Attr& attr) {
  append_unary(
      s, dnnl::resampling_forward::primitive_desc(s.engine(), inference, resampling_algorithm(c),
                                                  to_desc(c.input(0)), to_desc(c.output()), attr));
}

void append_binary(Sequence& s, const Case& c, const Attr& attr) {
  const Desc to = to_desc(c.output());
  if (c.problem.op != Operator::where) {
    s.append(
        dnnl::binary::primitive_desc(s.engine(), algorithm_of(c.problem.op), to_desc(c.input(0)),
                                     to_desc(c.input(1)), to, attr),
        {{DNNL_ARG_SRC_0, s.input(0)}, {DNNL_ARG_SRC_1, s.input(1)}, {DNNL_ARG_DST, s.output()}});
    return;
  }
  s.append(dnnl::binary::primitive_desc(s.engine(), Algorithm::binary_select, to_desc(c.input(1)),
                                        to_desc(c.input(2)), to_desc(c.input(0)), to, attr),
           {{DNNL_ARG_SRC_0, s.input(1)},
            {DNNL_ARG_SRC_1, s.input(2)},
            {DNNL_ARG_SRC_2, s.input(0)},
            {DNNL_ARG_DST, s.output()}});
}

void append_prelu(Sequence& s, const Case& c, const Attr& attr) {
  const Desc given = slopes_desc(c);
  const dnnl::prelu_forward::primitive_desc description(
      s.engine(), inference, to_desc(c.input(0)), any_layout(given), to_desc(c.output()), attr);
  append_unary(s, description);
  s.bind(DNNL_ARG_WEIGHTS, s.packed(s.wrap(given, s.tensor(1).data()),
                                    description.query_md(dnnl::query::weights_md)));
}

void append_sum_or_concat(Sequence& s, const Case& c, const Attr& attr) {
  std::vector<Desc> sources;
  std::vector<std::pair<int, dnnl::memory>> arguments{{DNNL_ARG_DST, s.output()}};
  for (std::size_t i = 0; i < c.first_operand; ++i) {
    sources.push_back(to_desc(c.input(i)));
    arguments.emplace_back(DNNL_ARG_MULTIPLE_SRC + static_cast<int>(i), s.input(i));
  }
  if (c.kind == &concat_kind) {
    const auto dim = static_cast<int>(c.options<DimOptions>().dim);
    s.append(dnnl::concat::primitive_desc(s.engine(), to_desc(c.output()), dim, sources, attr),
             arguments);
    return;
  }
  if (attr.get_post_ops().len() > 0) refuse("a sum has no post-ops");
  const auto& scales = c.options<ScaledSumOptions>().scales;
  s.append(dnnl::sum::primitive_desc(s.engine(), to_desc(c.output()),
                                     std::vector<float>(scales.begin(), scales.end()), sources),
           arguments);
}

}  // namespace

Algorithm algorithm_of(Operator op) {
  using enum dnnl::algorithm;
  static const std::map<Operator, Algorithm> algorithms = {
      {Operator::softmax, softmax_accurate},
      {Operator::log_softmax, softmax_log},
      {Operator::add, binary_add},
      {Operator::sub, binary_sub},
      {Operator::mul, binary_mul},
      {Operator::div, binary_div},
      {Operator::maximum, binary_max},
      {Operator::minimum, binary_min},
      {Operator::eq, binary_eq},
      {Operator::ne, binary_ne},
      {Operator::lt, binary_lt},
      {Operator::le, binary_le},
      {Operator::gt, binary_gt},
      {Operator::ge, binary_ge},
      {Operator::sum, reduction_sum},
      {Operator::mean, reduction_mean},
      {Operator::prod, reduction_mul},
      {Operator::amax, reduction_max},
      {Operator::amin, reduction_min},
      {Operator::vector_norm, reduction_norm_lp_sum}};
  if (!algorithms.contains(op)) refuse("it has no such algorithm");
  return algorithms.at(op);
}

Algorithm resampling_algorithm(const Case& c) {
  const Interpolation mode = c.options<InterpolateOptions>().mode;
  if (mode == Interpolation::bicubic) refuse("it has no cubic method");
  // Its nearest is PyTorch's nearest-exact, which agrees with the plain one at whole factors.
  const auto is_multiple = [](std::int64_t to, std::int64_t from) { return to % from == 0; };
  if (mode == Interpolation::nearest &&
      !std::ranges::equal(c.output().shape(), c.input(0).shape(), is_multiple)) {
    refuse("it picks other neighbours");
  }
  const bool is_nearest = mode == Interpolation::nearest || mode == Interpolation::nearest_exact;
  return is_nearest ? Algorithm::resampling_nearest : Algorithm::resampling_linear;
}

Flags norm_flags(const Case& c) {
  const auto bit = [](bool is_set, Flags flag) { return is_set ? static_cast<unsigned>(flag) : 0; };
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): they are bits.
  return static_cast<Flags>(
      bit(c.kind == &bnorm_kind && c.input(1).present(), Flags::use_global_stats) |
      bit(c.input(c.first_operand - 3).present(), Flags::use_scale) |
      bit(c.input(c.first_operand - 2).present(), Flags::use_shift) |
      bit(c.problem.op == Operator::rms_norm, Flags::rms_norm));
}

Desc slopes_desc(const Case& c) {
  Dims shape = Dims::filled(c.output().rank(), 1);
  shape[1] = c.input(1).size(0);
  return to_desc(TensorDesc(c.input(1).type(), shape));
}

Recipe recipe_for(const Kind* kind) {
  static const std::map<const Kind*, Recipe> recipes = {
      {&lnorm_kind, append_norm},        {&gnorm_kind, append_norm},
      {&bnorm_kind, append_norm},        {&lrn_kind, append_lrn},
      {&softmax_kind, append_softmax},   {&reduction_kind, append_reduction},
      {&shuffle_kind, append_shuffle},   {&resampling_kind, append_resampling},
      {&binary_kind, append_binary},     {&prelu_kind, append_prelu},
      {&sum_kind, append_sum_or_concat}, {&concat_kind, append_sum_or_concat},
      {&rnn_kind, append_recurrent},     {&gradient_kind, append_gradient}};
  return recipes.contains(kind) ? recipes.at(kind) : nullptr;
}

}  // namespace ranvier::bench::onednn
