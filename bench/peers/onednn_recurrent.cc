// Recurrent layers, each a primitive of its own: in a stack, oneDNN's directions never meet.

#include <algorithm>

#include "peers/onednn_sequence.h"

namespace ranvier::bench::onednn {
namespace {

using Tag = dnnl::memory::format_tag;
constexpr auto f32 = dnnl::memory::data_type::f32;

enum RecurrentInput : std::uint8_t { sequence_input, hidden_input, cell_input, first_parameter };
enum Parameter : std::uint8_t {
  input_weights,
  hidden_weights,
  input_bias,
  hidden_bias,
  parameter_count
};

/// One layer's parameters, from PyTorch's form into oneDNN's.
class Parameters {
 public:
  Parameters(Sequence& sequence, const Case& c, std::int64_t layer)
      : sequence_(sequence),
        is_gru_(c.problem.op == Operator::gru),
        directions_(c.options<RecurrentOptions>().bidirectional ? 2 : 1),
        hidden_(c.input(hidden_input).size(2)),
        gates_(c.input(first_parameter).size(0) / hidden_),
        layer_(layer) {}

  dnnl::memory weights(Parameter which) const {
    const std::int64_t columns = tensor(0, which).desc().size(1);
    dnnl::memory memory =
        sequence_.allocate({{1, directions_, columns, gates_, hidden_}, f32, Tag::ldgoi});
    auto* to = static_cast<float*>(memory.get_data_handle());
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      for (std::int64_t gate = 0; gate < gates_; ++gate) {
        to = std::copy_n(rows(direction, which, gate), hidden_ * columns, to);
      }
    }
    return memory;
  }

  /// The two biases add up, but for a GRU's last gate, whose hidden one stands apart.
  dnnl::memory bias() const {
    dnnl::memory memory =
        sequence_.allocate({{1, directions_, is_gru_ ? 4 : gates_, hidden_}, f32, Tag::ldgo});
    auto* to = static_cast<float*>(memory.get_data_handle());
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      for (std::int64_t gate = 0; gate < gates_; ++gate) {
        const float* const first = rows(direction, input_bias, gate);
        const float* const second = rows(direction, hidden_bias, gate);
        to = is_gru_ && gate == 2 ? std::copy_n(second, hidden_, std::copy_n(first, hidden_, to))
                                  : std::transform(first, first + hidden_, second, to, std::plus{});
      }
    }
    return memory;
  }

 private:
  const Tensor& tensor(std::int64_t direction, Parameter which) const {
    return sequence_.tensor(static_cast<std::size_t>(
        first_parameter + (layer_ * directions_ + direction) * parameter_count + which));
  }

  /// `gate` is in oneDNN's order, which has a GRU's update gate before its reset gate.
  const float* rows(std::int64_t direction, Parameter which, std::int64_t gate) const {
    const Tensor& all = tensor(direction, which);
    if (is_gru_ && gate < 2) gate = 1 - gate;
    return all.values().data() + gate * hidden_ * all.desc().stride(0);
  }

  Sequence& sequence_;
  bool is_gru_;
  std::int64_t directions_;
  std::int64_t hidden_;
  std::int64_t gates_;
  std::int64_t layer_;
};

}  // namespace

void append_recurrent(Sequence& sequence, const Case& c, const dnnl::primitive_attr& /*attr*/) {
  const auto& options = c.options<RecurrentOptions>();
  const auto direction = options.bidirectional ? dnnl::rnn_direction::bidirectional_concat
                                               : dnnl::rnn_direction::unidirectional_left2right;
  const TensorDesc& states = c.input(hidden_input);
  const std::int64_t directions = states.size(0) / options.num_layers;
  const Desc state({1, directions, states.size(1), states.size(2)}, f32, Tag::ldnc);
  const Desc to = to_desc(c.output());
  const dnnl::engine& engine = sequence.engine();

  dnnl::memory source = sequence.input(sequence_input);
  for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
    const Parameters parameters(sequence, c, layer);
    const dnnl::memory for_input = parameters.weights(input_weights);
    const dnnl::memory for_hidden = parameters.weights(hidden_weights);
    const dnnl::memory bias = parameters.bias();
    const Desc from = source.get_desc();
    const Desc first = any_layout(for_input.get_desc());
    const Desc second = any_layout(for_hidden.get_desc());
    dnnl::rnn_primitive_desc_base description;
    if (c.problem.op == Operator::lstm) {
      description =
          dnnl::lstm_forward::primitive_desc(engine, inference, direction, from, state, state,
                                             first, second, bias.get_desc(), to, state, state);
    } else if (c.problem.op == Operator::gru) {
      description = dnnl::lbr_gru_forward::primitive_desc(
          engine, inference, direction, from, state, first, second, bias.get_desc(), to, state);
    } else {
      description = dnnl::vanilla_rnn_forward::primitive_desc(
          engine, inference, dnnl::algorithm::eltwise_tanh, direction, from, state, first, second,
          bias.get_desc(), to, state);
    }

    const auto initial = [&](RecurrentInput which) {
      return sequence.wrap(
          state, sequence.tensor(which).values().data() + layer * directions * states.stride(0));
    };
    const dnnl::memory destination =
        layer + 1 < options.num_layers ? sequence.allocate(to) : sequence.output();
    sequence.append(
        description,
        {{DNNL_ARG_SRC_LAYER, source},
         {DNNL_ARG_SRC_ITER, initial(hidden_input)},
         {DNNL_ARG_WEIGHTS_LAYER, sequence.packed(for_input, description.weights_layer_desc())},
         {DNNL_ARG_WEIGHTS_ITER, sequence.packed(for_hidden, description.weights_iter_desc())},
         {DNNL_ARG_BIAS, bias},
         {DNNL_ARG_DST_LAYER, destination},
         {DNNL_ARG_DST_ITER, sequence.allocate(state)}});
    if (c.problem.op == Operator::lstm) {
      sequence.bind(DNNL_ARG_SRC_ITER_C, initial(cell_input));
      sequence.bind(DNNL_ARG_DST_ITER_C, sequence.allocate(state));
    }
    source = destination;
  }
}

}  // namespace ranvier::bench::onednn
