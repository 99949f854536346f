#include "kinds/kind.h"

#include "input/post_ops.h"
#include "text.h"

namespace ranvier::bench {

std::span<const Kind* const> kind_list() {
  static constexpr const Kind* kinds[] = {&conv_kind, &matmul_kind, &pool_kind, &eltwise_kind,
                                          &reorder_kind};
  return kinds;
}

double flops(const Case& c) { return c.kind->flops != nullptr ? c.kind->flops(c) : 0; }

double bytes_moved(const Case& c) {
  auto bytes = static_cast<double>(c.output().byte_count());
  for (const TensorDesc& input : c.problem.inputs) bytes += static_cast<double>(input.byte_count());
  return bytes;
}

void finish_weighted_case(const Modifiers& modifiers, int channel_dim, bool is_layer, Case& c) {
  const bool has_bias = modifiers.bia_dt.empty() ? is_layer : modifiers.bia_dt != "undef";
  c.problem.inputs.push_back(has_bias ? TensorDesc(parse_type(modifiers.bia_dt, c.output().type()),
                                                   {c.output().size(channel_dim)})
                                      : TensorDesc());
  c.first_operand = c.problem.inputs.size();
  append_post_ops(modifiers.post_ops, channel_dim, c);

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

std::string describe_formats(const Modifiers& modifiers) {
  std::string text;
  const auto describe = [&](const std::string& from, const std::string& to) {
    if (!from.empty() || !to.empty()) text += concat(" ", from, to.empty() ? "" : ">", to);
  };
  describe(modifiers.stag, modifiers.dtag);
  describe(modifiers.sdt.empty() ? modifiers.dt : modifiers.sdt, modifiers.ddt);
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

}  // namespace ranvier::bench
