#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

Dims product_shape(const Dims& a, const Dims& b) {
  const int rank = a.size();
  if (rank < 2 || b.size() != rank) {
    fail("both operands need the same number of dimensions, at least 2, not ", rank, " and ",
         b.size());
  }
  if (a[rank - 1] != b[rank - 2]) {
    fail("the first operand has ", a[rank - 1], " columns, but the second has ", b[rank - 2],
         " rows");
  }
  Dims shape = a;
  shape.back() = b.back();
  for (int dim = 0; dim < rank - 2; ++dim) {
    if (a[dim] != b[dim] && a[dim] != 1 && b[dim] != 1) {
      fail("the batch sizes ", a[dim], " and ", b[dim], " do not broadcast");
    }
    shape[dim] = std::max(a[dim], b[dim]);
  }
  return shape;
}

Case parse_matmul(std::string_view text, const Modifiers& modifiers) {
  const auto operands = split(text, ':');
  if (operands.size() != 2 && operands.size() != 3) fail("a product has the form MxK:KxN");
  const Dims a = parse_dims(operands[0]);
  const Dims b = parse_dims(operands[1]);
  const Dims shape = product_shape(a, b);
  if (operands.size() == 3 && parse_dims(operands[2]) != shape) {
    fail("the product is ", dims_text(shape), ", not ", operands[2]);
  }

  const ProductTypes types = parse_product_types(modifiers.dt);
  const bool is_layer = shape.size() == 2;
  Case c;
  c.problem.op = is_layer ? Operator::linear : Operator::matmul;
  if (has_8_bits(types.source))
    c.problem.op = is_layer ? Operator::quantized_linear : Operator::quantized_matmul;
  c.problem.inputs = {tagged(types.source, a, modifiers.stag),
                      tagged(types.weights, b, modifiers.wtag)};
  c.problem.outputs = {tagged(types.destination, shape, modifiers.dtag)};
  c.depth = a.back();
  finish_weighted_case(modifiers, /*channel_dim=*/shape.size() - 1, is_layer, c);
  // Linear's own weights are NxK.
  c.problem.options =
      MatmulOptions{.transpose_b = is_layer, .epilogue = c.epilogue, .precision = c.precision};
  c.shape = concat(text, describe_formats(modifiers));
  return c;
}

Expected expect_matmul(const Case& c, const Data& data, const Dims& index) {
  const Tensor& a = data.inputs.front();
  const Tensor& b = data.inputs[weights_input];
  const int last = index.size() - 1;
  const auto start = [&](const Tensor& operand, int depth_dim) {
    Dims first = index;
    first[depth_dim] = 0;
    return broadcast_offset(operand.desc(), first);
  };
  const auto row = start(a, last);
  const auto column = start(b, last - 1);

  ProductSum sum(c, data, index, index[last]);
  for (std::int64_t k = 0; k < c.depth; ++k) {
    sum.add(load(a, row + a.desc().offset(last, k)),
            load(b, column + b.desc().offset(last - 1, k)));
  }
  return sum.expected();
}

double matmul_flops(const Case& c) {
  return 2 * static_cast<double>(c.output().element_count()) * static_cast<double>(c.depth);
}

std::string draw_matmul(Random& random, Modifiers& /*modifiers*/) {
  const std::int64_t tokens =
      random.one_in(3) ? random.between(2, 600) : random.pick({1, 1, 4, 8, 32, 77, 128, 197, 512});
  if (random.one_in(5)) {  // Attention's two products.
    const std::int64_t heads = random.pick({6, 8, 12, 16, 32});
    const std::int64_t head_size = random.pick({32, 64, 64, 80, 128});
    const std::int64_t keys = tokens < 16 ? random.between(16, 1024) : tokens;
    const auto [k, n] = random.one_in(2) ? std::pair(head_size, keys) : std::pair(keys, head_size);
    return concat(dims_text({heads, tokens, k}), ":", dims_text({heads, k, n}));
  }
  const auto width = [&] {
    const std::int64_t channels = random.channels();
    return channels * random.pick({1, 2, 3, 4});
  };
  const std::int64_t k = width();
  const std::int64_t n = width();
  return concat(dims_text({tokens, k}), ":", dims_text({k, n}));
}

}  // namespace

const Kind matmul_kind{
    .name = "matmul",
    .help = "Products, such as 128x768:768x3072 or 12x128x64:12x64x128",
    .modifiers =
        "dt bia-dt stag wtag dtag attr-post-ops attr-scales attr-zero-points "
        "attr-fpmath weights",
    .parse = parse_matmul,
    .expect = expect_matmul,
    .draw = draw_matmul,
    .flops = matmul_flops,
};

}  // namespace ranvier::bench
