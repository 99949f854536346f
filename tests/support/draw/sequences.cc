// Attention and the recurrent layers, and their gradients.

#include <algorithm>
#include <cmath>

#include "core/integer.h"
#include "support/draw/draw.h"

namespace ranvier::test {
namespace {

bool is_lstm(Operator op) { return op == Operator::lstm || op == Operator::lstm_backward; }

Index gate_count(Operator op) {
  return is_lstm(op) ? 4 : op == Operator::gru || op == Operator::gru_backward ? 3 : 1;
}

}  // namespace

Array draw_mask(Random& random, Dims shape) {
  for (Index& size : shape) size = random.chance(0.3) ? 1 : size;
  const DataType type = random.pick({DataType::boolean, DataType::float32, random.float_type(1)});
  const double threshold = random.pick({-1.0, 1.5});
  return random.array(shape).converted(random.layout(type, shape), [&](double x) -> double {
    if (type == DataType::boolean) return x > threshold ? 1 : 0;
    return x > threshold ? x : -HUGE_VAL;
  });
}

Case draw_attention(Draw& draw, Operator op) {
  const bool forward = op == Operator::scaled_dot_product_attention;
  const Index sharing = draw.pick({1, 1, 3});
  const Dims drawn =
      draw.sizes({2, 2, draw.pick({4, 60}), draw.pick({20, 70, 600}), draw.pick({20, 70})},
                 sharing * (forward ? 4 : 8));
  const Index batch = drawn[0];
  const Index heads = drawn[1] * sharing;
  const Index queries = drawn[2];
  const Index keys = drawn[3];
  const Index value_size = drawn[4];
  const Index head_size = draw.chance(0.3) ? value_size : draw.between(1, value_size + 4);
  const DataType type = forward || draw.sometimes(1) ? draw.float_type(0.2) : DataType::float32;
  const auto tensor = [&](const Dims& shape) {
    return draw.chance(0.6) ? draw.array({type, shape}) : draw.tensor(type, shape);
  };
  AttentionOptions options{.is_causal = draw.chance(0.5), .enable_gqa = true};
  if (options.is_causal) options.causal_offset = draw.between(-2, keys);
  if (draw.sometimes(0.2)) options.scale = draw.pick({-0.5, 0.0, 0.7}) / std::sqrt(head_size + 1);
  Case given{op,
             options,
             {tensor({batch, heads, queries, head_size}),
              tensor(draw.chance(0.5) ? Dims{drawn[1], keys, head_size}
                                      : Dims{batch, drawn[1], keys, head_size}),
              tensor({batch, drawn[1], keys, value_size})}};
  if (draw.chance(0.6)) given.inputs.push_back(draw_mask(draw, {batch, heads, queries, keys}));
  if (!forward)
    given.inputs.insert(given.inputs.begin(), tensor({batch, heads, queries, value_size}));
  return given;
}

Case network(Random& random, Operator op, const RecurrentOptions& options,
             const NetworkSizes& sizes, bool any_layout) {
  const auto array = [&](const Dims& shape) {
    return random.array(any_layout ? random.layout(DataType::float32, shape)
                                   : TensorDesc(DataType::float32, shape));
  };
  const auto matrix = [&](Index gates, Index units, Index depth) {
    const bool apart = any_layout && random.chance(0.3);
    const Array normal = array(apart ? Dims{gates, units, depth} : Dims{gates * units, depth});
    return normal.converted(normal.desc(),
                            [&](double x) { return 0.8 * std::tanh(x) / std::sqrt(depth); });
  };
  const Index gates = gate_count(op);
  const Index directions = options.bidirectional ? 2 : 1;
  const Index cells = options.num_layers * directions;
  const Index state = sizes.projected > 0 ? sizes.projected : sizes.hidden;
  Case made{op, options};
  const auto add_sequence_and_states = [&](Index features) {
    made.inputs.push_back(array(options.batch_first ? Dims{sizes.batch, sizes.steps, features}
                                                    : Dims{sizes.steps, sizes.batch, features}));
    made.inputs.push_back(array({cells, sizes.batch, state}));
    made.inputs.push_back(is_lstm(op) ? array({cells, sizes.batch, sizes.hidden}) : Array());
  };
  if (op >= Operator::rnn_backward) add_sequence_and_states(directions * state);
  add_sequence_and_states(sizes.input);
  for (Index cell = 0; cell < cells; ++cell) {
    made.inputs.push_back(
        matrix(gates, sizes.hidden, cell < directions ? sizes.input : directions * state));
    made.inputs.push_back(matrix(gates, sizes.hidden, state));
    for (int i = 0; i < (options.has_biases ? 2 : 0); ++i)
      made.inputs.push_back(array({gates * sizes.hidden}));
    if (sizes.projected > 0) made.inputs.push_back(matrix(1, state, sizes.hidden));
  }
  return made;
}

Case draw_recurrent(Draw& draw, Operator op) {
  const bool relu = gate_count(op) == 1 && draw.chance(0.5);
  const RecurrentOptions options{draw.chance(0.7), draw.pick({1, 1, 2, 3}), draw.chance(0.4),
                                 draw.chance(0.5), relu ? Nonlinearity::relu : Nonlinearity::tanh};
  // The work grows with the square of the units, so they take a share of the budget twice.
  const Index cells = options.num_layers * (options.bidirectional ? 2 : 1);
  const auto units =
      static_cast<Index>(std::sqrt(product(draw.sizes({70, 70}, 8 * cells * gate_count(op)))));
  const Dims drawn = draw.sizes({5, 7}, cells * gate_count(op) * (units + 8) * (units + 8) / 4);
  const Index projected = is_lstm(op) && draw.chance(0.4) ? draw.between(1, units + 2) : 0;
  Case given =
      network(draw, op, options, {drawn[0], drawn[1], draw.between(0, 33), units, projected},
              draw.chance(0.6));
  const std::size_t input = op >= Operator::rnn_backward ? 3 : 0;
  const bool narrow = draw.sometimes(0.3);
  for (std::size_t place = 0; place < given.inputs.size(); ++place) {
    Array& each = given.inputs[place];
    if (place < input + 3 && place != input && draw.chance(0.2)) each = {};
    if (narrow && each.desc().present())
      each = each.converted(draw.layout(draw.float_type(0.7), each.shape()));
  }
  return given;
}

}  // namespace ranvier::test
