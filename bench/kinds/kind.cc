#include "kinds/kind.h"

#include "input/post_ops.h"
#include "input/quantization.h"
#include "text.h"

namespace ranvier::bench {

std::span<const Kind* const> kind_list() {
  static constexpr const Kind* kinds[] = {
      &conv_kind,        &matmul_kind,    &pool_kind,      &eltwise_kind,    &reorder_kind,
      &deconv_kind,      &lnorm_kind,     &gnorm_kind,     &bnorm_kind,      &lrn_kind,
      &softmax_kind,     &attention_kind, &binary_kind,    &prelu_kind,      &sum_kind,
      &concat_kind,      &shuffle_kind,   &reduction_kind, &resampling_kind, &rnn_kind,
      &weight_only_kind, &op_kind};
  return kinds;
}

ProductSum::ProductSum(const Case& c, const Data& data, const Dims& index, std::int64_t channel)
    : bias_(data.bias(channel)) {
  if (!c.multiplies_integers()) return;
  const auto parameter = [&](std::size_t input, const Dims& at, double otherwise) {
    const TensorDesc& desc = c.input(input);
    if (!desc.present()) return otherwise;
    return load(data.inputs[input], desc.element_count() == 1 ? 0 : broadcast_offset(desc, at));
  };
  input_zero_ = parameter(input_scale_input + 1, index, 0);
  weight_zero_ = parameter(weight_scale_input + 1, {channel}, 0);
  const double scale =
      parameter(input_scale_input, index, 1) * parameter(weight_scale_input, {channel}, 1);
  if (c.input(bias_input).type() == DataType::int32) bias_ *= scale;
  scale_ = scale;
}

Expected ProductSum::expected() const {
  if (scale_) {
    const double scaled = sum_.expected().value * *scale_;
    return {scaled + bias_, std::abs(scaled) + std::abs(bias_)};
  }
  Sum with_bias = sum_;
  with_bias.add(bias_);
  return with_bias.expected();
}

double flops(const Case& c) { return c.kind->flops != nullptr ? c.kind->flops(c) : 0; }

double bytes_moved(const Case& c) {
  double bytes = -c.unread_bytes;
  for (const auto* tensors : {&c.problem.inputs, &c.problem.outputs}) {
    for (const TensorDesc& desc : *tensors) bytes += static_cast<double>(desc.byte_count());
  }
  return bytes;
}

Pass parse_pass(const Modifiers& modifiers) {
  constexpr Choice<Pass> passes[] = {{"FWD_I", Pass::forward}, {"FWD_B", Pass::forward},
                                     {"FWD_D", Pass::forward}, {"BWD_D", Pass::data},
                                     {"BWD_W", Pass::weights}, {"BWD_WB", Pass::weights_and_bias},
                                     {"BWD_DW", Pass::all}};
  const Pass pass = parse_choice(modifiers.dir, passes, "--dir").value;
  if (pass == Pass::forward) return pass;
  if (!modifiers.post_ops.empty()) fail("--dir=", modifiers.dir, " takes no post-ops");
  if (!modifiers.skip.empty()) fail("--dir=", modifiers.dir, " takes no --skip");
  if (has_8_bits(parse_product_types(modifiers.dt).source)) {
    fail("--dir=", modifiers.dir, " needs floats, not --dt=", modifiers.dt);
  }
  return pass;
}

void finish_weighted_case(const Modifiers& modifiers, int channel_dim, bool is_layer, Case& c) {
  c.has_weights = true;
  const DataType type = c.output().type();
  const bool has_bias =
      modifiers.bia_dt.empty() ? is_layer && type != DataType::int32 : modifiers.bia_dt != "undef";
  const DataType usual_bias = c.multiplies_integers() ? DataType::float32 : type;
  c.problem.inputs.push_back(has_bias ? TensorDesc(parse_type(modifiers.bia_dt, usual_bias),
                                                   {c.output().size(channel_dim)})
                                      : TensorDesc());
  if (c.multiplies_integers()) {
    append_quantization(modifiers, channel_dim, c);
  } else if (!modifiers.attr_scales.empty() || !modifiers.zero_points.empty()) {
    fail("scales and zero points need 8-bit operands, as in --dt=u8:s8:u8");
  }
  c.first_operand = c.problem.inputs.size();
  append_post_ops(modifiers.post_ops, channel_dim, c, parse_quantization(modifiers, "dst", type));
  constexpr Choice<Precision> precisions[] = {
      {"strict", Precision::full}, {"tf32", Precision::tf32}, {"bf16", Precision::bfloat16}};
  c.precision = parse_choice(modifiers.fpmath, precisions, "--attr-fpmath").value;

  if (modifiers.weights == "raw") {
    c.call = Call::one_call;
  } else if (modifiers.weights == "planned") {
    c.call = Call::plan;
  } else if (modifiers.weights == "unchecked") {
    c.call = Call::unchecked;
  } else if (modifiers.weights.empty() || modifiers.weights == "packed") {
    c.call = is_layer ? Call::layer : Call::plan;
  } else {
    fail("--weights must be packed, raw, planned or unchecked, not '", modifiers.weights, "'");
  }
}

void finish_case(const Modifiers& modifiers, std::string_view summary, Case& c) {
  Problem& problem = c.problem;
  problem.outputs = infer_outputs(problem.op, problem.options, problem.inputs);
  if (names_layout(modifiers.dtag)) {
    problem.outputs.front() = tagged(c.output().type(), c.output().shape(), modifiers.dtag);
  }
  c.first_operand = problem.inputs.size();
  append_post_ops(modifiers.post_ops, /*channel_dim=*/1, c);
  std::visit(
      [&](auto& options) {
        if constexpr (requires { options.epilogue; }) {
          options.epilogue = c.epilogue;
        } else if (!c.epilogue.empty()) {
          fail(name(problem.op), " takes no post-ops");
        }
      },
      problem.options);
  c.shape = concat(summary, describe_formats(modifiers));
}

std::vector<TensorDesc> parse_tensors(std::string_view descriptor, const Modifiers& modifiers) {
  const auto shapes = split(descriptor, ':');
  const auto tags = one_for_each(modifiers.stag, shapes.size(), "--stag");
  const auto types = one_for_each(modifiers.sdt, shapes.size(), "--sdt");
  std::vector<TensorDesc> tensors;
  tensors.reserve(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const DataType type = parse_type(types[i], parse_type(modifiers.dt));
    tensors.push_back(tagged(type, parse_dims(shapes[i]), tags[i]));
  }
  return tensors;
}

std::vector<TensorDesc> parse_tensors(std::string_view descriptor, const Modifiers& modifiers,
                                      std::size_t count) {
  std::vector<TensorDesc> tensors = parse_tensors(descriptor, modifiers);
  if (tensors.size() != count) {
    fail("it takes ", count, count == 1 ? " shape" : " shapes, joined by colons", ", not ",
         tensors.size());
  }
  return tensors;
}

std::string describe_formats(const Modifiers& modifiers) {
  std::string text;
  const auto describe = [&](const std::string& from, const std::string& to) {
    if (!from.empty() || !to.empty()) text += concat(" ", from, to.empty() ? "" : ">", to);
  };
  describe(modifiers.stag, modifiers.dtag);
  describe(modifiers.sdt.empty() ? modifiers.dt : modifiers.sdt, modifiers.ddt);
  if (!modifiers.fpmath.empty()) text += concat(" fpmath=", modifiers.fpmath);
  return text;
}

Expected same_element(const Case& /*c*/, const Data& data, const Dims& index) {
  const Tensor& input = data.inputs.front();
  return {.value = load(input, input.desc().offset(index))};
}

std::string draw_feature_maps(Random& random) {
  const auto side = random.side();
  return dims_text({random.batch(), random.channels(), side, side});
}

Dims draw_images(Random& random, Modifiers& modifiers) {
  modifiers.stag = random.pick({"abx", "axb"});
  return parse_dims(draw_feature_maps(random));
}

Dims draw_tokens(Random& random) {
  const std::int64_t tokens =
      random.one_in(3) ? random.between(2, 2000) : random.pick({1, 32, 77, 128, 197, 512, 4096});
  const std::int64_t channels = random.channels();
  return {tokens, channels * random.pick({1, 1, 2, 4})};
}

}  // namespace ranvier::bench
