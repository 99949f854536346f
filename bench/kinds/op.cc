// Any operator by its name, with its options set by theirs.

#include <concepts>
#include <optional>

#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

using Values = std::span<const std::string>;

template <class Field>
void assign(Field& field, Values values, std::string_view what) {
  if constexpr (std::same_as<Field, PerAxis>) {
    field = {};
    for (const auto& value : values) field.values.push_back(parse_size(value, what, -largest_size));
  } else if constexpr (std::same_as<Field, std::vector<std::int64_t>> ||
                       std::same_as<Field, std::vector<double>>) {
    field.clear();
    for (const auto& value : values) assign(field.emplace_back(), {&value, 1}, what);
  } else if (values.size() != 1) {
    fail(what, " takes one value, not ", values.size());
  } else if constexpr (NamedEnum<Field>) {
    field = parse<Field>(values[0], what);
  } else if constexpr (std::same_as<Field, bool>) {
    field = parse_choice(values[0], {"false", "true"}, what) == 1;
  } else if constexpr (std::integral<Field>) {
    field = parse_size(values[0], what, -largest_size);
  } else if constexpr (std::floating_point<Field> || std::same_as<Field, std::optional<double>>) {
    field = parse_real(values[0], what);
  } else {
    fail("--set cannot give ", what);
  }
}

/// Applies "NAME:VALUE[:VALUE...]".
void set_option(const std::string& setting, Options& options) {
  const auto pieces = split(setting, ':');
  std::string known;
  bool found = false;
  const auto visit_field = [&](std::string_view label, auto& field) {
    known += concat(" ", label);
    if (label != pieces.front()) return;
    assign(field, Values(pieces).subspan(1), label);
    found = true;
  };
  std::visit([&](auto& each) { each.fields(each, visit_field); }, options);
  if (!found) fail("--set: '", pieces.front(), "' is unknown; the options are:", known);
}

/// Makes the indices of a gather, a scatter or an embedding int64, and keeps them in range.
void prepare_indices(const IndexOptions& options, Case& c) {
  auto& inputs = c.problem.inputs;
  const Operator op = c.problem.op;
  if (inputs.size() < 2) fail(name(op), " takes at least 2 shapes");
  const std::size_t position = op == Operator::embedding ? 0 : 1;
  TensorDesc& indices = inputs[position];
  indices = {DataType::int64, indices.shape(), indices.strides()};
  const TensorDesc output = infer_outputs(op, c.problem.options, inputs).front();

  const TensorDesc& table = inputs[1 - position];
  const float half = static_cast<float>(table.size(static_cast<int>(options.dim))) / 2;
  c.ranges[position] = {half, half * (1 - 1e-6F)};
  c.unread_bytes =
      static_cast<double>(std::max<std::int64_t>(table.byte_count() - output.byte_count(), 0));
  c.exact = op != Operator::scatter_add;
}

template <class... Types>
bool is_one_of(const Options& options) {
  return (std::holds_alternative<Types>(options) || ...);
}

Case parse_op(std::string_view text, const Modifiers& modifiers) {
  if (modifiers.alg.empty()) fail("--op needs an operator's name in --alg");
  const auto op = parse<Operator>(modifiers.alg, "--alg");
  Case c;
  c.problem = {
      .op = op, .options = signature(op).defaults, .inputs = parse_tensors(text, modifiers)};
  if (!modifiers.set.empty()) {
    for (const auto& setting : split(modifiers.set, '+')) set_option(setting, c.problem.options);
  }
  c.exact = is_one_of<PadOptions, ShuffleOptions, TileOptions, RollOptions, CastOptions>(
      c.problem.options);
  if (const auto* options = std::get_if<IndexOptions>(&c.problem.options))
    prepare_indices(*options, c);
  finish_case(modifiers, concat(modifiers.alg, " ", text), c);
  return c;
}

std::string draw_op(Random& random, Modifiers& modifiers) {
  using Setup = std::pair<const char*, const char*>;
  std::tie(modifiers.alg, modifiers.set) =
      random.pick<Setup>({{"pad", "pad:1:1:1:1"},
                          {"pad", "pad:3:3:3:3+mode:reflect"},
                          {"pad", "pad:0:1:0:1+mode:replicate"},
                          {"pixel_shuffle", "factor:2"},
                          {"tile", "dims:1:2:1:1"},
                          {"roll", "shifts:3:3+dims:2:3"},
                          {"cumsum", "dim:3"},
                          {"cast", "dtype:bfloat16"}});
  Dims shape = draw_images(random, modifiers);
  shape[1] = (shape[1] + 3) / 4 * 4;
  return dims_text(shape);
}

}  // namespace

const Kind op_kind{
    .name = "op",
    .help = "Any operator on the shapes of its inputs, such as --alg=cumsum --set=dim:1 64x512",
    .modifiers = "alg set dt sdt stag dtag",
    .parse = parse_op,
    .draw = draw_op,
};

}  // namespace ranvier::bench
