#include "peers/onednn_problem.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "kinds/convolutions.h"

namespace ranvier::bench::onednn {
namespace {

using Tag = dnnl::memory::format_tag;

dnnl::memory::dims to_dims(const Dims& dims) { return {dims.begin(), dims.end()}; }

dnnl::memory::data_type to_type(DataType type) {
  switch (type) {
    case DataType::float32: return dnnl::memory::data_type::f32;
    case DataType::bfloat16: return dnnl::memory::data_type::bf16;
    case DataType::float16: return dnnl::memory::data_type::f16;
    case DataType::int32: return dnnl::memory::data_type::s32;
    case DataType::uint8: return dnnl::memory::data_type::u8;
    case DataType::int8:
    case DataType::boolean: return dnnl::memory::data_type::s8;
    default: refuse("it has no such type");
  }
}

bool same_blocked_layout(const Desc& theirs, const TensorDesc& ours) {
  if (!std::ranges::equal(theirs.get_inner_idxs(), ours.blocks(), {}, {}, &Block::dim) ||
      !std::ranges::equal(theirs.get_inner_blks(), ours.blocks(), {}, {}, &Block::size)) {
    return false;
  }
  const auto strides = theirs.get_strides();
  for (int dim = 0; dim < ours.rank(); ++dim) {
    const bool steps = ours.size(dim) > ours.block_size(dim);
    if (steps && strides[static_cast<std::size_t>(dim)] != ours.stride(dim)) return false;
  }
  return true;
}

/// oneDNN's direct kernels read a first layer's few channels as planes.
Desc channel_blocks(const TensorDesc& desc, int block, bool is_source) {
  const bool planar = is_source && desc.size(1) <= 3;
  return to_desc(tagged(desc.type(), desc.shape(),
                        planar       ? "abx"
                        : block == 8 ? "aBx8b"
                                     : "aBx16b"));
}

bool quantizes(const Case& c) {
  return !c.epilogue.empty() && c.epilogue.back().kind == StepKind::quantize;
}

bool dequantizes(const Case& c) {
  return !c.epilogue.empty() && c.epilogue.front().kind == StepKind::dequantize;
}

/// Without the steps out of and into 8 bits, which are attributes.
std::span<const Step> float_steps(const Case& c) {
  return std::span(c.epilogue)
      .first(c.epilogue.size() - (quantizes(c) ? 1 : 0))
      .subspan(dequantizes(c) ? 1 : 0);
}

/// The first step of an activation on its own, or of a binary operator on bytes, is the primitive.
std::span<const Step> post_op_steps(const Case& c) {
  const bool is_primitive = c.kind == &eltwise_kind || (c.kind == &binary_kind && dequantizes(c));
  return float_steps(c).subspan(is_primitive ? 1 : 0);
}

int output_channel_mask(const Case& c) {
  if (c.kind == &matmul_kind) return 1 << (c.output().rank() - 1);
  const bool grouped = input_desc(c, weights_input).get_ndims() > c.output().rank();
  return grouped ? 0b11 : 0b1;
}

/// Whether the layer is. Ranvier's problem for its data gradient is of the other kind.
bool is_transposed(const Case& c) {
  if (c.kind == &weight_gradient_kind) return c.options<ConvBackwardOptions>().transposed;
  return (c.kind == &deconv_kind) != (c.pass == Pass::data);
}

/// oneDNN's weights have a dimension for groups, and always output before input channels.
Desc filters(const Desc& desc, std::int64_t groups, bool transposed) {
  auto dims = desc.get_dims();
  if (groups > 1) {
    dims.front() /= groups;
    dims.insert(dims.begin(), groups);
  }
  std::vector<int> order(dims.size());
  std::iota(order.begin(), order.end(), 0);
  if (transposed) std::swap(order[groups > 1 ? 2 : 0], order[1]);
  return desc.reshape(dims).permute_axes(order);
}

template <class Forward, class BackwardData, class BackwardWeights>
dnnl::primitive_desc_base describe_convolution(const Case& c, const Layouts& layouts,
                                               dnnl::algorithm algorithm,
                                               const dnnl::engine& engine) {
  const auto& [source, weights, destination] = layouts;
  auto [strides, kernel, gaps, before, after] = window_dims(c.window);
  if (c.pass == Pass::forward) {
    return typename Forward::primitive_desc(engine, inference, algorithm, source, weights,
                                            input_desc(c, bias_input), destination, strides, gaps,
                                            before, after, attributes(c));
  }
  for (auto& padding : after) padding = std::max<dnnl::memory::dim>(padding, 0);
  const bool of_data = c.pass == Pass::data;
  const Desc bias = c.pass == Pass::weights_and_bias ? to_desc(c.problem.outputs[1]) : Desc();
  const typename Forward::primitive_desc hint(
      engine, training, algorithm, any_layout(of_data ? destination : source), any_layout(weights),
      bias, any_layout(of_data ? source : destination), strides, gaps, before, after);
  if (of_data) {
    return typename BackwardData::primitive_desc(engine, algorithm, destination, weights, source,
                                                 strides, gaps, before, after, hint, attributes(c));
  }
  return typename BackwardWeights::primitive_desc(engine, algorithm, source, weights, bias,
                                                  destination, strides, gaps, before, after, hint);
}

}  // namespace

dnnl::algorithm pooling_algorithm(const Problem& problem) {
  if (name(problem.op).starts_with("max")) return dnnl::algorithm::pooling_max;
  return std::get<PoolOptions>(problem.options).count_include_pad
             ? dnnl::algorithm::pooling_avg_include_padding
             : dnnl::algorithm::pooling_avg_exclude_padding;
}

WindowDims window_dims(const Window& window) {
  const auto each = [&](std::int64_t Axis::* field) { return to_dims(per_axis(window, field)); };
  auto gaps = each(&Axis::dilation);
  for (auto& gap : gaps) --gap;
  return {each(&Axis::stride), each(&Axis::kernel), gaps, each(&Axis::before), each(&Axis::after)};
}

Desc to_desc(const TensorDesc& desc) {
  if (!desc.present()) return {};
  const auto dims = to_dims(desc.shape());
  const auto type = to_type(desc.type());
  if (!desc.blocked()) return {dims, type, to_dims(desc.strides())};
  // oneDNN makes blocked layouts from tags alone.
  for (int tag = dnnl_a; tag < dnnl_format_tag_last; ++tag) {
    Desc theirs(dims, type, static_cast<Tag>(tag), /*allow_empty=*/true);
    if (theirs && same_blocked_layout(theirs, desc)) return theirs;
  }
  refuse("no tag names this layout");
}

Desc any_layout(const Desc& desc) { return {desc.get_dims(), desc.get_data_type(), Tag::any}; }

Eltwise to_eltwise(const ActivationFn& function) {
  using enum dnnl::algorithm;
  const auto [kind, alpha, beta] = function;
  switch (kind) {
    case Activation::none: break;
    case Activation::relu:
    case Activation::leaky_relu: return {eltwise_relu, alpha};
    case Activation::tanh: return {eltwise_tanh};
    case Activation::elu: return {eltwise_elu, alpha};
    case Activation::square: return {eltwise_square};
    case Activation::abs: return {eltwise_abs};
    case Activation::sqrt: return {eltwise_sqrt};
    case Activation::linear: return {eltwise_linear, alpha, beta};
    case Activation::softplus: return {eltwise_soft_relu, alpha};
    case Activation::sigmoid: return {eltwise_logistic};
    case Activation::clip: return {eltwise_clip, alpha, beta};
    case Activation::gelu: return {eltwise_gelu_erf};
    case Activation::gelu_tanh: return {eltwise_gelu_tanh};
    case Activation::silu: return {eltwise_swish, 1};
    case Activation::mish: return {eltwise_mish};
    case Activation::hardswish: return {eltwise_hardswish, 1.0F / 6, 0.5F};
    case Activation::hardsigmoid: return {eltwise_hardsigmoid, alpha, beta};
    case Activation::exp: return {eltwise_exp};
    case Activation::log: return {eltwise_log};
    case Activation::pow: return {eltwise_pow, 1, alpha};
    case Activation::round: return {eltwise_round};
    case Activation::neg: return {eltwise_linear, -1};
    case Activation::reciprocal: return {eltwise_pow, 1, -1};
    case Activation::rsqrt: return {eltwise_pow, 1, -0.5F};
    case Activation::erf:
    case Activation::sin:
    case Activation::cos:
    case Activation::floor:
    case Activation::ceil: return {undef};  // oneDNN lacks these, and refuses.
  }
  return {eltwise_linear, 1};
}

dnnl::algorithm to_binary(const Step& step) {
  return step.kind == StepKind::add ? dnnl::algorithm::binary_add : dnnl::algorithm::binary_mul;
}

std::vector<Parameter> parameters(const Case& c, const Data* data) {
  std::vector<Parameter> found;
  const auto append = [&](int tensor, std::size_t scale, int varying_mask) {
    for (const std::size_t input : {scale, scale + 1}) {
      if (!c.input(input).present()) continue;
      const std::int64_t count = c.input(input).element_count();
      found.push_back({tensor, input == scale, count == 1 ? 0 : varying_mask, {}});
      for (std::int64_t i = 0; data != nullptr && i < count; ++i)
        found.back().values.push_back(static_cast<float>(load(data->inputs[input], i)));
    }
  };
  if (c.multiplies_integers()) {
    if (c.input(bias_input).type() == DataType::int32) refuse("it does not scale a bias");
    append(DNNL_ARG_SRC, input_scale_input, (1 << (c.output().rank() - 1)) - 1);
    append(DNNL_ARG_WEIGHTS, weight_scale_input, output_channel_mask(c));
  }
  const auto append_step = [&](int tensor, const Step& step) {
    const auto& [type, scale, zero_point] = step.quantization;
    if (scale != 1) found.push_back({tensor, true, 0, {scale}});
    if (zero_point != 0) found.push_back({tensor, false, 0, {static_cast<float>(zero_point)}});
  };
  if (dequantizes(c)) append_step(DNNL_ARG_SRC, c.epilogue.front());
  if (dequantizes(c) && c.kind == &binary_kind) append_step(DNNL_ARG_SRC_1, float_steps(c).front());
  if (quantizes(c)) append_step(DNNL_ARG_DST, c.epilogue.back());
  return found;
}

dnnl::primitive_attr attributes(const Case& c) {
  dnnl::post_ops post_ops;
  std::size_t operand = c.first_operand;
  for (const Step& step : post_op_steps(c)) {
    if (step.takes_operand() && operand == c.summed_input) {
      post_ops.append_sum(step.quantization.scale,
                          static_cast<std::int32_t>(step.quantization.zero_point));
      ++operand;
    } else if (step.takes_operand()) {
      const Desc desc = input_desc(c, operand++);
      post_ops.append_binary(to_binary(step), c.free_layout ? any_layout(desc) : desc);
    } else if (step.kind == StepKind::accumulate) {
      post_ops.append_sum(step.scale);
    } else {
      const auto [algorithm, alpha, beta] = to_eltwise(step.activation);
      post_ops.append_eltwise(algorithm, alpha, beta);
    }
  }
  dnnl::primitive_attr attr;
  attr.set_post_ops(post_ops);
  for (const Parameter& parameter : parameters(c)) {
    if (parameter.is_scale) {
      attr.set_scales_mask(parameter.tensor, parameter.mask);
    } else {
      attr.set_zero_points_mask(parameter.tensor, parameter.mask);
    }
  }
  if (c.precision != Precision::full) {
    attr.set_fpmath_mode(c.precision == Precision::tf32 ? dnnl::fpmath_mode::tf32
                                                        : dnnl::fpmath_mode::bf16);
  }
  return attr;
}

Desc input_desc(const Case& c, std::size_t input) {
  Desc desc = to_desc(c.problem.inputs[input]);
  auto dims = desc.get_dims();
  if (c.kind == &conv_kind && input == weights_input) {
    return filters(desc, c.options<ConvOptions>().groups, is_transposed(c));
  }
  if (c.kind == &deconv_kind && input == weights_input) {
    return filters(desc, c.options<ConvTransposeOptions>().groups, is_transposed(c));
  }
  if (c.kind == &matmul_kind && input == bias_input && !desc.is_zero()) {
    dims.insert(dims.begin(), static_cast<std::size_t>(c.output().rank() - 1), 1);
    return desc.reshape(dims);
  }
  return desc;
}

Desc output_desc(const Case& c) {
  Desc desc = to_desc(c.output());
  if (c.kind != &weight_gradient_kind) return desc;
  return filters(desc, c.options<ConvBackwardOptions>().groups, is_transposed(c));
}

int output_argument(const Case& c) {
  if (c.pass == Pass::forward) return DNNL_ARG_DST;
  return c.pass == Pass::data ? DNNL_ARG_DIFF_SRC : DNNL_ARG_DIFF_WEIGHTS;
}

std::vector<int> operand_arguments(const Case& c) {
  std::vector<int> arguments;
  int position = 0;
  for (const Step& step : post_op_steps(c)) {
    if (step.takes_operand()) {
      arguments.push_back(DNNL_ARG_ATTR_MULTIPLE_POST_OP(position) | DNNL_ARG_SRC_1);
    }
    ++position;
  }
  return arguments;
}

std::vector<int> input_arguments(const Case& c) {
  std::vector<int> arguments{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS};
  if (c.pass != Pass::forward) arguments[0] = DNNL_ARG_DIFF_DST;
  if (c.kind == &weight_gradient_kind) arguments[1] = DNNL_ARG_SRC;
  if (c.kind == &binary_kind) arguments[1] = DNNL_ARG_SRC_1;
  arguments.resize(c.first_operand);
  std::ranges::copy(operand_arguments(c), std::back_inserter(arguments));
  if (c.summed_input) arguments[*c.summed_input] = 0;
  return arguments;
}

std::vector<Layouts> layouts_to_try(const Case& c) {
  const bool writes_weights = c.kind == &weight_gradient_kind;
  const bool weighted = c.has_weights || writes_weights;
  const TensorDesc& input = c.input(writes_weights ? 1 : 0);
  const TensorDesc& output = writes_weights ? c.input(0) : c.output();
  const Desc source = to_desc(input);
  const Desc destination = to_desc(output);
  const Desc raw_weights = writes_weights  ? output_desc(c)
                           : c.has_weights ? input_desc(c, weights_input)
                                           : Desc();
  const Desc weights = weighted ? any_layout(raw_weights) : Desc();

  std::vector<Layouts> layouts{{source, weights, destination}};
  if (c.has_weights && c.pass == Pass::forward)
    layouts.push_back({source, raw_weights, destination});
  if (c.free_layout) {
    if (weighted) layouts.push_back({any_layout(source), weights, any_layout(destination)});
    for (const int block : {16, 8}) {
      layouts.push_back(
          {channel_blocks(input, block, weighted), weights, channel_blocks(output, block, false)});
    }
  }
  return layouts;
}

dnnl::primitive_desc_base describe_primitive(const Case& c, const Layouts& layouts,
                                             const dnnl::engine& engine) {
  const auto& [source, weights, destination] = layouts;
  if (c.kind == &reorder_kind) {
    return dnnl::reorder::primitive_desc(engine, source, engine, destination, attributes(c));
  }
  if (c.kind == &binary_kind) {
    return dnnl::binary::primitive_desc(engine, to_binary(float_steps(c).front()), source,
                                        input_desc(c, 1), destination, attributes(c));
  }
  if (c.kind == &eltwise_kind) {
    const auto [algorithm, alpha, beta] = to_eltwise(float_steps(c).front().activation);
    return dnnl::eltwise_forward::primitive_desc(engine, inference, algorithm, source, destination,
                                                 alpha, beta, attributes(c));
  }
  if (c.kind == &matmul_kind) {
    return dnnl::matmul::primitive_desc(engine, source, weights, input_desc(c, bias_input),
                                        destination, attributes(c));
  }

  if (c.kind == &pool_kind) {
    const auto [strides, kernel, gaps, before, after] = window_dims(c.window);
    return dnnl::pooling_forward::primitive_desc(engine, inference, pooling_algorithm(c.problem),
                                                 source, destination, strides, kernel, gaps, before,
                                                 after);
  }
  if (is_transposed(c)) {
    return describe_convolution<dnnl::deconvolution_forward, dnnl::deconvolution_backward_data,
                                dnnl::deconvolution_backward_weights>(
        c, layouts, dnnl::algorithm::deconvolution_direct, engine);
  }
  return describe_convolution<dnnl::convolution_forward, dnnl::convolution_backward_data,
                              dnnl::convolution_backward_weights>(
      c, layouts, dnnl::algorithm::convolution_auto, engine);
}

}  // namespace ranvier::bench::onednn
