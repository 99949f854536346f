#include <limits>

#include "kinds/kind.h"
#include "kinds/window.h"
#include "text.h"

namespace ranvier::bench {
namespace {

std::string_view parse_algorithm(std::string_view text) {
  if (text.empty() || text == "max" || text == "pooling_max") return "max";
  if (text == "avg_np" || text == "pooling_avg_exclude_padding") return "avg_np";
  if (text == "avg_p" || text == "pooling_avg_include_padding") return "avg_p";
  fail("--alg must be max, avg_np or avg_p for pooling, not '", text, "'");
}

Case parse_pool(std::string_view text, const Modifiers& modifiers) {
  const std::string_view algorithm = parse_algorithm(modifiers.alg);
  const WindowDescriptor descriptor = parse_window(text, modifiers, WindowKind::pooling);
  Case c = window_case(descriptor, modifiers,
                       algorithm == "max" ? Operator::max_pool1d : Operator::avg_pool1d);

  const Dims kernel = per_axis(c.window, &Axis::kernel);
  auto options = window_options<PoolOptions>(c.window);
  options.kernel_size = PerAxis(kernel);
  options.count_include_pad = algorithm != "avg_np";
  c.problem.options = options;
  c.depth = TensorDesc(c.output().type(), kernel).element_count();
  c.shape = concat(algorithm, " ", descriptor.input_channels, "x", describe(descriptor),
                   describe_formats(modifiers));
  return c;
}

Expected expect_pool(const Case& c, const Data& data, const Dims& index) {
  const Tensor& input = data.inputs.front();
  const auto plane = input.desc().offset(0, index[0]) + input.desc().offset(1, index[1]);
  double largest = -std::numeric_limits<double>::infinity();
  Sum sum;
  std::int64_t count = 0;
  for_each_tap(c.window, index, [&](const Dims& position, const Dims& /*tap*/) {
    const double value = load(input, plane + input.desc().offset(position));
    largest = std::max(largest, value);
    sum.add(value);
    ++count;
  });

  if (name(c.problem.op).starts_with("max")) return {.value = largest};
  const bool counts_padding = std::get<PoolOptions>(c.problem.options).count_include_pad;
  return sum.expected(static_cast<double>(counts_padding ? c.depth : count));
}

std::string draw_pool(Random& random, Modifiers& modifiers) {
  modifiers.alg = random.pick({"max", "max", "avg_np", "avg_p"});
  const std::int64_t batch = random.batch();
  const std::int64_t channels = random.channels();
  const std::int64_t side = random.side();
  const std::string window =
      random.one_in(5)
          ? concat("kh", side)
          : random.pick({"kh2sh2", "kh2sh2", "kh3sh2ph1", "kh3sh2", "kh3ph1", "kh5ph2"});
  return concat("mb", batch, "ic", channels, "ih", side, window);
}

}  // namespace

const Kind pool_kind{
    .name = "pool",
    .help = "Pooling, such as mb1ic64ih112kh3sh2ph1",
    .modifiers = "dir alg mb dt stag dtag",
    .parse = parse_pool,
    .expect = expect_pool,
    .draw = draw_pool,
};

}  // namespace ranvier::bench
