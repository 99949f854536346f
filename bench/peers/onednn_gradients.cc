// The backward primitives of the kinds that are bound by memory.

#include <unordered_map>

#include "kinds/kind.h"
#include "peers/onednn_sequence.h"

namespace ranvier::bench::onednn {
namespace {

struct Passes {
  dnnl::primitive_desc_base forward;
  dnnl::primitive_desc_base backward;
};

/// The norms take the same arguments, but for `groups`.
template <class Forward, class Backward>
Passes norm_passes(const Case& c, const dnnl::engine& engine, double given_eps, auto... groups) {
  const Case& layer = *c.forward;
  const Desc x = to_desc(layer.input(0));
  const Desc y = to_desc(layer.output());
  const auto eps = static_cast<float>(given_eps);
  const auto flags = norm_flags(layer);
  const auto wanted =
      c.pass == Pass::all ? dnnl::prop_kind::backward : dnnl::prop_kind::backward_data;
  const typename Forward::primitive_desc forward(engine, training, x, y, groups..., eps, flags);
  return {forward, typename Backward::primitive_desc(engine, wanted, x, y, x, groups..., eps, flags,
                                                     forward)};
}

Passes passes_of(const Case& c, const dnnl::engine& engine) {
  const Case& layer = *c.forward;
  const Desc x = to_desc(layer.input(0));
  const Desc y = to_desc(layer.output());
  if (layer.kind == &pool_kind) {
    const auto algorithm = pooling_algorithm(layer.problem);
    const auto [strides, kernel, gaps, before, after] = window_dims(layer.window);
    const dnnl::pooling_forward::primitive_desc forward(engine, training, algorithm, x, y, strides,
                                                        kernel, gaps, before, after);
    return {forward, dnnl::pooling_backward::primitive_desc(engine, algorithm, x, y, strides,
                                                            kernel, gaps, before, after, forward)};
  }
  if (layer.kind == &resampling_kind) {
    const auto algorithm = resampling_algorithm(layer);
    const dnnl::resampling_forward::primitive_desc forward(engine, training, algorithm, x, y);
    return {forward, dnnl::resampling_backward::primitive_desc(engine, algorithm, x, y, forward)};
  }
  if (layer.kind == &eltwise_kind) {
    const auto [algorithm, alpha, beta] = to_eltwise(layer.epilogue.front().activation);
    const dnnl::eltwise_forward::primitive_desc forward(engine, training, algorithm, x, y, alpha,
                                                        beta);
    return {forward, dnnl::eltwise_backward::primitive_desc(engine, algorithm, x, y, x, alpha, beta,
                                                            forward)};
  }
  if (layer.kind == &softmax_kind) {
    const auto algorithm = algorithm_of(layer.problem.op);
    const auto axis = static_cast<int>(layer.options<SoftmaxOptions>().dim);
    const dnnl::softmax_forward::primitive_desc forward(engine, training, algorithm, x, y, axis);
    return {forward,
            dnnl::softmax_backward::primitive_desc(engine, algorithm, x, y, y, axis, forward)};
  }
  if (layer.kind == &prelu_kind) {
    const Desc slopes = any_layout(slopes_desc(layer));
    const dnnl::prelu_forward::primitive_desc forward(engine, training, x, slopes, y);
    return {forward,
            dnnl::prelu_backward::primitive_desc(engine, x, slopes, x, slopes, y, forward)};
  }
  if (layer.kind == &lrn_kind) {
    const auto& options = layer.options<LocalResponseNormOptions>();
    if (options.size % 2 == 0) refuse("its window differs at even sizes");
    constexpr auto across = dnnl::algorithm::lrn_across_channels;
    const auto alpha = static_cast<float>(options.alpha);
    const auto beta = static_cast<float>(options.beta);
    const auto k = static_cast<float>(options.k);
    const dnnl::lrn_forward::primitive_desc forward(engine, training, across, x, y, options.size,
                                                    alpha, beta, k);
    return {forward, dnnl::lrn_backward::primitive_desc(engine, across, x, y, x, options.size,
                                                        alpha, beta, k, forward)};
  }
  if (layer.kind == &bnorm_kind) {
    return norm_passes<dnnl::batch_normalization_forward, dnnl::batch_normalization_backward>(
        c, engine, layer.options<BatchNormOptions>().eps);
  }
  if (layer.kind == &lnorm_kind) {
    return norm_passes<dnnl::layer_normalization_forward, dnnl::layer_normalization_backward>(
        c, engine, layer.options<LayerNormOptions>().eps.value_or(0));
  }
  const auto* const groups = std::get_if<GroupNormOptions>(&layer.problem.options);
  return norm_passes<dnnl::group_normalization_forward, dnnl::group_normalization_backward>(
      c, engine, groups != nullptr ? groups->eps : layer.options<InstanceNormOptions>().eps,
      groups != nullptr ? groups->num_groups : layer.input(0).size(1));
}

}  // namespace

void append_gradient(Sequence& s, const Case& c, const dnnl::primitive_attr& /*attr*/) {
  const Case& layer = *c.forward;
  const Passes passes = passes_of(c, s.engine());
  const auto wanted = [](const dnnl::primitive_desc_base& pass, int argument) {
    return pass.query_md(dnnl::query::exec_arg_md, argument);
  };
  std::unordered_map<int, dnnl::memory> memories;
  const auto take = [&](int argument, std::size_t input) {
    const Tensor& given = s.data().forward->inputs[input];
    if (given.desc().present()) memories[argument] = s.wrap(to_desc(given.desc()), given.data());
  };
  const auto allocate = [&](const auto& pass, std::initializer_list<int> arguments) {
    for (const int argument : arguments) {
      if (!memories.contains(argument) && !wanted(pass, argument).is_zero())
        memories[argument] = s.allocate(wanted(pass, argument));
    }
  };

  take(DNNL_ARG_SRC, 0);
  if (layer.kind == &prelu_kind) {
    memories[DNNL_ARG_WEIGHTS] = s.packed(s.wrap(slopes_desc(layer), s.tensor(2).data()),
                                          wanted(passes.forward, DNNL_ARG_WEIGHTS));
  } else if (layer.first_operand >= 4) {  // A norm, with a scale and a shift.
    take(DNNL_ARG_SCALE, layer.first_operand - 3);
    take(DNNL_ARG_SHIFT, layer.first_operand - 2);
  }
  if (layer.kind == &bnorm_kind) {
    take(DNNL_ARG_MEAN, 1);
    take(DNNL_ARG_VARIANCE, 2);
  }
  // The forward pass runs once, and leaves what the backward one needs.
  allocate(passes.forward, {DNNL_ARG_DST, DNNL_ARG_WORKSPACE, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE});
  dnnl::stream stream(s.engine());
  dnnl::primitive(passes.forward.get()).execute(stream, memories);
  stream.wait();

  allocate(passes.backward, {DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT, DNNL_ARG_DIFF_WEIGHTS});
  memories[DNNL_ARG_DIFF_DST] = s.input(0);
  memories[DNNL_ARG_DIFF_SRC] = s.output();
  s.append(passes.backward, {memories.begin(), memories.end()});
}

}  // namespace ranvier::bench::onednn
