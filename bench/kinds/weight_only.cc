// Linear with 4-bit or 8-bit weights.

#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

constexpr std::size_t scales_input = 3;
constexpr std::size_t zero_points_input = 4;

struct Storage {
  DataType type;
  std::int64_t bits;
};

constexpr Choice<Storage> storages[] = {
    {"u4", {DataType::uint8, 4}}, {"u8", {DataType::uint8, 8}}, {"s8", {DataType::int8, 8}}};

std::int64_t parts(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

Case parse_weight_only(std::string_view text, const Modifiers& modifiers) {
  const auto operands = split(text, ':');
  const Dims a = parse_dims(operands.front());
  const Dims b = parse_dims(operands.back());
  if (operands.size() != 2 || a.size() != 2 || b.size() != 2 || a[1] != b[0])
    fail("a product with integer weights has the form MxK:KxN");
  const auto& [storage_name, storage] = parse_choice(modifiers.alg, storages, "--alg");
  const std::int64_t group =
      modifiers.group.empty() ? 32 : parse_size(modifiers.group, "--group", 0);
  const std::int64_t groups = group == 0 ? 1 : parts(a[1], group);
  const bool has_zero_points = parse_choice(modifiers.flags, {"none", "Z"}, "--flags") == 1;
  const auto integers = [&](std::int64_t count) {
    return TensorDesc(storage.type, {b[1], parts(count * storage.bits, 8)});
  };

  const DataType type = parse_type(modifiers.dt);
  Case c;
  c.problem = {.op = Operator::weight_only_linear,
               .options = WeightOnlyOptions{.bits = storage.bits, .group_size = group},
               .inputs = {{type, a},
                          integers(a[1]),
                          {type, {b[1]}},
                          {type, {b[1], groups}},
                          has_zero_points ? integers(groups) : TensorDesc()}};
  c.depth = a[1];
  c.has_weights = true;
  const float scale =
      4 / std::sqrt(static_cast<float>(c.depth)) / static_cast<float>(1 << storage.bits);
  c.ranges = {
      {weights_input, {0, 128}}, {scales_input, {scale, scale / 2}}, {zero_points_input, {0, 128}}};
  finish_case(modifiers, concat(text, " ", storage_name, " g", group, has_zero_points ? " Z" : ""),
              c);
  return c;
}

Expected expect_weight_only(const Case& c, const Data& data, const Dims& index) {
  const auto& options = c.options<WeightOnlyOptions>();
  const auto integer = [&](std::size_t input, std::int64_t at) {
    const double byte =
        load(data.inputs[input], c.input(input).offset({index[1], at * options.bits / 8}));
    return options.bits == 8 ? byte : (static_cast<int>(byte) >> (at % 2 * 4)) & 15;
  };
  const bool is_signed = c.input(weights_input).type() == DataType::int8;
  const double middle = is_signed ? 0 : 1 << (options.bits - 1);
  Sum sum;
  for (std::int64_t k = 0; k < c.depth; ++k) {
    const std::int64_t group = options.group_size == 0 ? 0 : k / options.group_size;
    const double zero =
        c.input(zero_points_input).present() ? integer(zero_points_input, group) : middle;
    const double scale =
        load(data.inputs[scales_input], c.input(scales_input).offset({index[1], group}));
    sum.add(load(data.inputs.front(), index[0] * c.depth + k) * (integer(weights_input, k) - zero) *
            scale);
  }
  sum.add(data.bias(index[1]));
  return sum.expected();
}

double weight_only_flops(const Case& c) { return matmul_kind.flops(c); }

std::string draw_weight_only(Random& random, Modifiers& modifiers) {
  modifiers.alg = random.pick({"u4", "u4", "u8", "s8"});
  modifiers.group = random.pick({"32", "32", "64", "128", "0"});
  modifiers.flags = random.pick({"none", "Z"});
  const std::int64_t tokens =
      random.one_in(2) ? random.between(1, 24) : random.pick({1, 1, 48, 200});
  const std::int64_t k = 64 * random.between(6, 64);
  return concat(dims_text({tokens, k}), ":", dims_text({k, 64 * random.between(3, 64)}));
}

}  // namespace

const Kind weight_only_kind{
    .name = "weight-only",
    .help = "Products with integer weights, such as --alg=u4 --group=32 1x4096:4096x4096",
    .modifiers = "alg group flags dt attr-post-ops",
    .parse = parse_weight_only,
    .expect = expect_weight_only,
    .draw = draw_weight_only,
    .flops = weight_only_flops,
};

}  // namespace ranvier::bench
