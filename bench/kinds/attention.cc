#include <limits>

#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

// Each tensor is batch x heads x tokens x head size.
enum Input : std::uint8_t { query, key, value, mask };

/// The share of a boolean mask that is true.
constexpr float visible_share = 0.875F;

Case parse_attention(std::string_view text, const Modifiers& modifiers) {
  Case c;
  auto& inputs = c.problem.inputs = parse_tensors(text, modifiers);
  if (inputs.size() > 3 || std::ranges::any_of(inputs, [](auto& t) { return t.rank() != 4; })) {
    fail("attention has the form QUERY[:KEY[:VALUE]], each BATCHxHEADSxTOKENSxSIZE");
  }
  inputs.resize(3, TensorDesc(inputs.back()));
  const Dims shape = inputs[query].shape();
  const std::int64_t keys = inputs[key].size(2);
  if (inputs[key].size(0) != shape[0] || inputs[value].size(0) != shape[0]) {
    fail("the query, the key and the value must have the same batch size");
  }

  const Choice<TensorDesc> masks[] = {{"none", {}},
                                      {"causal", {}},
                                      {"padding", {DataType::float32, {shape[0], 1, 1, keys}}},
                                      {"bias", {DataType::float32, {1, shape[1], shape[2], keys}}},
                                      {"bool", {DataType::boolean, {shape[0], 1, shape[2], keys}}}};
  const auto& [mask_name, mask_desc] = parse_choice(modifiers.mask, masks, "--mask");
  inputs.push_back(mask_desc);
  AttentionOptions options{.is_causal = mask_name == "causal",
                           .enable_gqa = inputs[key].size(1) != shape[1]};
  if (options.is_causal) options.causal_offset = keys - shape[2];
  if (options.causal_offset < 0) fail("a causal mask needs at least as many keys as queries");

  c.problem.op = Operator::scaled_dot_product_attention;
  c.problem.options = options;
  c.depth = 2 * keys;
  // Scores have a variance of about 2, so that a few keys weigh much more than the others.
  c.ranges = {
      {query, {0, 2}}, {key, {0, 2}}, {value, {0, 1}}, {mask, {visible_share - 0.5F, 0.5F}}};
  std::string summary = dims_text(shape);
  if (keys != shape[2]) summary += concat(":", keys);
  if (options.enable_gqa) summary += concat(" g", inputs[key].size(1));
  if (mask_name != "none") summary += concat(" ", mask_name);
  finish_case(modifiers, summary, c);
  return c;
}

std::int64_t visible_keys(const Case& c, std::int64_t row) {
  const auto& options = c.options<AttentionOptions>();
  return options.is_causal ? row + options.causal_offset + 1 : c.input(key).size(2);
}

/// What the mask adds to a score.
double mask_term(const Tensor& values, const Dims& index) {
  if (!values.desc().present()) return 0;
  const double term = load(values, broadcast_offset(values.desc(), index));
  if (values.desc().type() != DataType::boolean) return term;
  return term != 0 ? 0 : -std::numeric_limits<double>::infinity();
}

Expected expect_attention(const Case& c, const Data& data, const Dims& index) {
  const auto row_start = [&](Input input, std::int64_t token) {
    const TensorDesc& desc = c.input(input);
    const std::int64_t head = index[1] / (c.input(query).size(1) / desc.size(1));
    return desc.offset(0, index[0]) + desc.offset(1, head) + desc.offset(2, token);
  };
  const std::int64_t size = c.input(query).size(3);
  std::vector<std::pair<double, std::int64_t>> factors;  // With their offsets in a key.
  factors.reserve(static_cast<std::size_t>(size));
  for (std::int64_t i = 0; i < size; ++i) {
    factors.emplace_back(
        load(data.inputs[query], row_start(query, index[2]) + c.input(query).offset(3, i)) /
            std::sqrt(static_cast<double>(size)),
        c.input(key).offset(3, i));
  }

  // The scores are small, so float64 needs no maximum taken off them.
  Sum sum;
  double total_weight = 0;
  for (std::int64_t token = 0; token < visible_keys(c, index[2]); ++token) {
    double score = mask_term(data.inputs[mask], {index[0], index[1], index[2], token});
    const std::int64_t start = row_start(key, token);
    for (const auto& [factor, offset] : factors)
      score += factor * load(data.inputs[key], start + offset);
    const double weight = std::exp(score);
    total_weight += weight;
    sum.add(weight *
            load(data.inputs[value], row_start(value, token) + c.input(value).offset(3, index[3])));
  }
  return total_weight > 0 ? sum.expected(total_weight) : Expected{};
}

/// The two products, for the pairs of a query and a key that no mask hides.
double attention_flops(const Case& c) {
  const TensorDesc& queries = c.input(query);
  double pairs = 0;
  for (std::int64_t row = 0; row < queries.size(2); ++row)
    pairs += static_cast<double>(visible_keys(c, row));
  if (c.input(mask).type() == DataType::boolean) pairs *= visible_share;
  return 2 * pairs *
         static_cast<double>(queries.size(0) * queries.size(1) *
                             (queries.size(3) + c.input(value).size(3)));
}

std::string draw_attention(Random& random, Modifiers& modifiers) {
  const std::int64_t heads = random.pick({4, 8, 12, 16, 32});
  const std::int64_t size = random.pick({32, 40, 64, 64, 64, 80, 128, 128});
  const std::int64_t keys =
      random.one_in(2) ? random.between(16, 1500) : random.pick({77, 128, 197, 256, 512, 1024});
  const bool decodes = random.one_in(4);
  const std::int64_t key_heads = random.one_in(4) ? heads / 4 : heads;
  if (!decodes) modifiers.mask = random.pick({"", "", "causal", "causal", "padding", "bool"});
  modifiers.stag = random.pick({"", "acbd"});
  return concat(dims_text({1, heads, decodes ? 1 : keys, size}), ":",
                dims_text({1, key_heads, keys, size}));
}

}  // namespace

const Kind attention_kind{
    .name = "attention",
    .help = "Attention, such as 1x12x128x64, or 1x32x1x128:1x8x512x128 for query and key",
    .modifiers = "mask dt stag dtag",
    .parse = parse_attention,
    .expect = expect_attention,
    .draw = draw_attention,
    .flops = attention_flops,
};

}  // namespace ranvier::bench
