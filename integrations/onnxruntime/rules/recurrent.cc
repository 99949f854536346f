// LSTM, GRU and RNN.

#include <algorithm>

#include "rules.h"

namespace ranvier::onnx {
namespace {

using Words = std::vector<std::string>;

enum class Direction : std::uint8_t { forward, reverse, bidirectional };

enum Input : std::uint8_t {
  sequence_input,
  weights_input,
  recurrence_input,
  bias_input,
  lengths_input,
  hidden_input,
  memory_input,
  peephole_input,
};

class Recurrence {
 public:
  /// `gates` has the place that ONNX gives each of Ranvier's gates.
  Recurrence(Source& source, Operator op, Integers gates, const Words& usual_activations)
      : op_(op),
        gates_(std::move(gates)),
        direction_(static_cast<Direction>(
            source.choice("direction", {"forward", "reverse", "bidirectional"}))),
        options_{.has_biases = source.has_input(bias_input),
                 .bidirectional = direction_ == Direction::bidirectional} {
    source.require(source.integer("hidden_size", 0) > 0, "it has no hidden_size");
    source.require(!source.flag("layout"), "its batch comes first");
    source.require(!source.has_input(lengths_input), "it has sequence_lens");
    source.require(!source.has_input(peephole_input), "it has peepholes");
    // None of the activations that are taken has parameters.
    source.ignore({"activation_alpha", "activation_beta"});

    const Words given = source.attribute<Words>("activations").value_or(Words());
    const auto all_are = [&](const Words& words) {
      std::size_t place = 0;
      return std::ranges::all_of(
          given, [&](const std::string& word) { return word == words[place++ % words.size()]; });
    };
    if (all_are(usual_activations)) return;
    source.require(op == Operator::rnn && all_are({"Relu"}), "it has other activations");
    options_.nonlinearity = Nonlinearity::relu;
  }

  Outputs operator()(Emitter& e) const {
    const Index directions = options_.bidirectional ? 2 : 1;
    const Value x = e.input(sequence_input);
    if (e.rank(x) != 3) fail("X has the shape ", e.shape(x), ", but must have 3 dimensions");
    const Index steps = e.size(x, 0);
    const Index batch = e.size(x, 1);
    const Index units = e.size(e.input(recurrence_input), -1);
    if (steps == 0) {
      const Value zeros = e.expand(e.number(0), {directions, batch, units});
      return std::vector{e.expand(e.number(0), {0, directions, batch, units}), zeros, zeros};
    }

    const auto in_order = [&](Value sequence) {
      return direction_ == Direction::reverse ? e.flip(sequence, 0) : sequence;
    };
    std::vector inputs{in_order(x), e.input(hidden_input), e.input(memory_input)};
    for (Index direction = 0; direction < directions; ++direction) {
      const auto add = [&](Input input, Index first_gate) {
        inputs.push_back(reordered(e, e.select(e.input(input), 0, direction), first_gate, units));
      };
      add(weights_input, 0);
      add(recurrence_input, 0);
      if (!options_.has_biases) continue;
      add(bias_input, 0);
      add(bias_input, std::ssize(gates_));
    }
    std::vector<Value> results = e.call_all(op_, options_, inputs);
    results[0] =
        e.permute(e.reshape(in_order(results[0]), {steps, batch, directions, units}), {0, 2, 1, 3});
    return results;
  }

 private:
  Value reordered(Emitter& e, Value all, Index first_gate, Index units) const {
    std::vector<Value> parts;
    parts.reserve(gates_.size());
    for (const Index gate : gates_)
      parts.push_back(e.slice(all, 0, (first_gate + gate) * units, units));
    return parts.size() == 1 ? parts[0] : e.cat(parts, 0);
  }

  Operator op_;
  Integers gates_;
  Direction direction_;
  RecurrentOptions options_;
};

Emit lstm(Source& source) {
  source.require(!source.flag("input_forget"), "it couples its input and forget gates");
  return Recurrence(source, Operator::lstm, {0, 2, 3, 1}, {"Sigmoid", "Tanh", "Tanh"});
}

Emit gru(Source& source) {
  source.require(source.flag("linear_before_reset"), "it resets before the product");
  return Recurrence(source, Operator::gru, {1, 0, 2}, {"Sigmoid", "Tanh"});
}

Emit rnn(Source& source) { return Recurrence(source, Operator::rnn, {0}, {"Tanh"}); }

using enum Work;

constexpr Rule rules[] = {
    {"GRU", multiplies, gru},
    {"LSTM", multiplies, lstm},
    {"RNN", multiplies, rnn},
};

}  // namespace

Rules recurrent_rules() { return rules; }

}  // namespace ranvier::onnx
