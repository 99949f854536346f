#include "kinds/entries.h"
#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

constexpr DataType element_type = DataType::float32;

std::size_t first_parameter(Operator op) { return signature(op).inputs.size() - 1; }

/// The first sequence of the batch and, if they do not depend on the rest, its first steps alone.
std::vector<TensorDesc> checked_inputs(const Case& c) {
  constexpr std::int64_t most_steps = 32;
  std::vector<TensorDesc> inputs = c.problem.inputs;
  for (std::size_t i = 0; i < first_parameter(c.problem.op); ++i) {
    if (!inputs[i].present()) continue;
    Dims shape = inputs[i].shape();
    shape[1] = 1;
    if (i == 0 && !c.options<RecurrentOptions>().bidirectional)
      shape[0] = std::min(shape[0], most_steps);
    inputs[i] = {element_type, shape, inputs[i].strides()};
  }
  return inputs;
}

Case parse_rnn(std::string_view text, const Modifiers& modifiers) {
  constexpr Choice<Operator> cells[] = {
      {"vanilla_lstm", Operator::lstm}, {"lbr_gru", Operator::gru}, {"vanilla_rnn", Operator::rnn},
      {"lstm", Operator::lstm},         {"gru", Operator::gru},     {"rnn", Operator::rnn}};
  const Operator op = parse_choice(modifiers.alg, cells, "--alg").value;
  const bool both_ways =
      parse_choice(modifiers.direction, {"left2right", "concat"}, "--direction") == 1;
  const Entries entries(text, "l t mb sic slc dhc");
  const std::int64_t layers = entries.find("l").value_or(1);
  const std::int64_t steps = entries.find("t").value_or(1);
  const std::int64_t batch = entries.batch(modifiers);
  const std::int64_t hidden = entries.required("sic");
  const std::int64_t features = entries.find("slc").value_or(hidden);
  if (entries.find("dhc").value_or(hidden) != hidden) fail("dhc must equal sic");
  constexpr std::int64_t most_layers = 1000;
  if (layers > most_layers) fail("l must be at most ", most_layers, ", not ", layers);
  const std::int64_t directions = both_ways ? 2 : 1;
  const std::int64_t rows = hidden * (op == Operator::lstm ? 4 : op == Operator::gru ? 3 : 1);

  Case c;
  c.problem.op = op;
  c.problem.options = RecurrentOptions{.num_layers = layers, .bidirectional = both_ways};
  auto& inputs = c.problem.inputs;
  const TensorDesc state(element_type, {layers * directions, batch, hidden});
  inputs = {
      {element_type, {steps, batch, features}}, state, op == Operator::lstm ? state : TensorDesc()};
  inputs.resize(first_parameter(op));
  // PyTorch's initial weights, under which an early error fades instead of growing.
  const Range range{0, 1 / std::sqrt(static_cast<float>(hidden))};
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    const std::int64_t columns = layer == 0 ? features : directions * hidden;
    c.depth += rows / hidden * (columns + hidden);
    for (std::int64_t direction = 0; direction < directions; ++direction) {
      for (const Dims& shape : {Dims{rows, columns}, Dims{rows, hidden}, Dims{rows}, Dims{rows}}) {
        c.ranges[inputs.size()] = range;
        inputs.emplace_back(element_type, shape);
      }
    }
  }
  c.checked_inputs = checked_inputs(c);
  finish_case(modifiers,
              concat(both_ways ? "bi" : "", name(op), " ", features, ">", hidden,
                     layers > 1 ? concat("x", layers) : "", " t", steps,
                     batch > 1 ? concat(" b", batch) : ""),
              c);
  return c;
}

double rnn_flops(const Case& c) {
  double weights = 0;
  for (const TensorDesc& input : c.problem.inputs) {
    if (input.rank() == 2) weights += static_cast<double>(input.element_count());
  }
  return 2 * weights * static_cast<double>(c.input(0).size(0) * c.input(0).size(1));
}

std::string draw_rnn(Random& random, Modifiers& modifiers) {
  modifiers.alg = random.pick({"lstm", "lstm", "gru"});
  modifiers.direction = random.pick({"", "", "concat"});
  const std::int64_t layers = random.pick({1, 1, 2, 3});
  const std::int64_t steps = random.one_in(5) ? 1 : random.between(8, 200);
  const std::int64_t batch = random.batch();
  const std::int64_t hidden = random.channels();
  return concat("l", layers, "t", steps, "mb", batch, "sic", hidden, "slc", random.channels());
}

}  // namespace

const Kind rnn_kind{
    .name = "rnn",
    .help = "LSTMs, GRUs and plain recurrent layers, such as l2t100mb1sic512slc80",
    .modifiers = "alg direction mb",
    .parse = parse_rnn,
    .draw = draw_rnn,
    .flops = rnn_flops,
};

}  // namespace ranvier::bench
