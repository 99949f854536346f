// The gradients from a tape of the forward pass. Only the products with the hidden state go a step
// at a time: each of the others is one matmul over all the steps.

#include <algorithm>
#include <utility>

#include "loops/copy.h"
#include "loops/grid.h"
#include "ops/nested.h"
#include "ops/recurrent/tape.h"

namespace ranvier::ops::recurrent {
namespace {

constexpr float no_gradient = 0;

/// The products of one cell over all the steps.
struct WholeProducts {
  Nested input_sums;
  Nested grad_input;
  Nested grad_bias;
  std::vector<Nested> grad_weights;  // As `Param` lists them.
};

class Taped final : public Computation {
 public:
  Taped(const Problem& problem, const runtime::Cpu& cpu)
      : problem_(problem),
        backward_(problem),
        g_(backward_.g),
        isa_(cpu.isa),
        rows_(g_.steps * g_.batch),
        tape_(backward_, cpu, shared_),
        ones_(shared_.reserve<float>(rows_)) {
    needs_ = tape_.needs();
    needs_.heap_bytes +=
        std::ssize(problem.inputs) * Index{sizeof(TensorDesc) + sizeof(Nested) * 2};
    products_.reserve(g_.cells());
    for (Index cell = 0; cell < g_.cells(); ++cell) products_.push_back(plan_cell(cell, cpu));
    nested_memory_ = shared_.reserve<std::byte>(nested_bytes_);
    needs_.shared_bytes = shared_.bytes();
  }

  void run(const Call& call) const override {
    std::fill_n(ones_.in(call.shared), rows_, 1.0F);
    load_sequence(call, first_forward_input + sequence_place, tape_[0].input, g_.input_size);
    for (Index layer = 0; layer < g_.layers; ++layer) {
      for_each_cell(layer, [&](Index cell) { start_forward(call, cell); });
      tape_.walk(call, layer, Pass::forward);
    }
    load_sequence(call, sequence_place, tape_[g_.cells() - g_.directions].grad_hidden,
                  g_.output_size());
    for (Index layer = g_.layers - 1; layer >= 0; --layer) {
      for_each_cell(layer, [&](Index cell) { start_backward(call, cell); });
      tape_.walk(call, layer, Pass::backward);
      for_each_cell(layer, [&](Index cell) { store_gradients(call, cell); });
      for_each_cell(layer, [&](Index cell) {
        const CellTape& tape = tape_[cell];
        multiply(call, products_[cell].grad_input, tape.gates.at(call, 0),
                 tape[Param::weight_ih].data(call), tape.grad_input.at(call, 0));
      });
    }
    const Track& grad_input = tape_[0].grad_input;
    copy_on_team(call, {g_.steps, g_.batch, g_.input_size}, grad_input.at(call, 0),
                 grad_input.layout(), call.output(sequence_place),
                 g_.sequence_layout(problem_.outputs[sequence_place]));
  }

 private:
  WholeProducts plan_cell(Index cell, const runtime::Cpu& cpu) {
    const auto nested = [&](const MatmulOptions& options, const TensorDesc& a, const TensorDesc& b,
                            const TensorDesc& c) {
      Nested product(matmul_family, {Operator::matmul, options, {a, b, {}}, {c}}, cpu);
      const Needs& needs = product.needs();
      needs_.cycles += needs.cycles;
      needs_.heap_bytes += product.heap_bytes();
      needs_.worker_bytes = std::max(needs_.worker_bytes, needs.worker_bytes);
      nested_bytes_ = std::max(nested_bytes_,
                               round_up(needs.packed_bytes, memory_alignment) + needs.shared_bytes);
      return product;
    };
    const auto matrix = [&](const Track& track, Index features) {
      return TensorDesc(DataType::float32, {rows_, features}, {track.stride, 1});
    };
    const auto grad_weight = [&](Param param, const Track& gradients, const Track& inputs) {
      const TensorDesc& output = problem_.outputs[output_of(cell, param)];
      // The gradients transposed, and with their gates apart if the weights' are.
      Dims shape = output.shape();
      shape.back() = rows_;
      const Dims strides =
          output.rank() == 3 ? Dims{shape[1], 1, gradients.stride} : Dims{1, gradients.stride};
      return nested({}, {DataType::float32, shape, strides}, matrix(inputs, output.size(-1)),
                    output);
    };

    const CellTape& tape = tape_[cell];
    const TensorDesc& weights = tape[Param::weight_ih].desc;
    const TensorDesc gates = matrix(tape.gates, weights.size(0));
    MatmulOptions after_the_first;
    if (tape.direction > 0) after_the_first.epilogue = {Step::accumulate()};
    WholeProducts products{
        nested({.transpose_b = true}, matrix(tape.input, weights.size(1)), weights, gates),
        nested(after_the_first, gates, weights, matrix(tape.grad_input, weights.size(1))),
        nested({}, {DataType::float32, {rows_}}, gates, {DataType::float32, {weights.size(0)}}),
        {}};
    products.grad_weights.push_back(grad_weight(Param::weight_ih, tape.gates, tape.input));
    products.grad_weights.push_back(grad_weight(Param::weight_hh, tape.hidden_gates, tape.hidden));
    if (g_.projects)
      products.grad_weights.push_back(grad_weight(Param::weight_hr, tape.grad_hidden, tape.units));
    return products;
  }

  void for_each_cell(Index layer, FunctionRef<void(Index)> visit) const {
    for (int direction = 0; direction < g_.directions; ++direction)
      visit(layer * g_.directions + direction);
  }

  int output_of(Index cell, Param param) const {
    return backward_.output_place(backward_.param_place(cell, param));
  }

  void multiply(const Call& call, const Nested& product, const void* a, const void* b,
                void* c) const {
    const void* const inputs[] = {a, b, nullptr};
    std::byte* const packed = nested_memory_.in(call.shared);
    const Index packed_bytes = round_up(product.needs().packed_bytes, memory_alignment);
    if (packed_bytes > 0) product->pack(static_cast<const std::byte*>(b), packed, call.team);
    product->run({runtime::Pointers<const void>(inputs), runtime::Pointers<void>(&c), packed,
                  call.team, packed + packed_bytes});
  }

  void copy_on_team(const Call& call, const Dims& shape, const void* from,
                    const Layout& from_layout, void* to, const Layout& to_layout) const {
    const loops::Grid grid = loops::streaming_grid(shape, from_layout, to_layout, 1 << 16);
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker&) {
      const loops::Box box = grid.box(task);
      loops::copy(isa_, box.extent, {from, from_layout, box.origin}, {to, to_layout, box.origin});
    });
  }

  // An input that is left out is zeros.

  void load_sequence(const Call& call, int input, const Track& to, Index features) const {
    const TensorDesc& desc = problem_.inputs[input];
    copy_on_team(call, {g_.steps, g_.batch, features},
                 desc.present() ? call.input<void>(input) : &no_gradient,
                 desc.present() ? g_.sequence_layout(desc) : Layout(DataType::float32, {0, 0, 0}),
                 to.at(call, 0), to.layout());
  }

  void load_state(const Call& call, int input, Index cell, const Track& to, Index step,
                  Index features) const {
    const TensorDesc& desc = problem_.inputs[input];
    if (!desc.present()) {
      clear_state(call, to, step, features);
      return;
    }
    loops::copy(isa_, {1, g_.batch, features},
                {call.input(input), g_.state_layout(desc), {cell, 0, 0}},
                {to.at(call, step), to.layout()});
  }

  static void clear_state(const Call& call, const Track& track, Index step, Index features) {
    for (Index row = 0; row < track.batch; ++row)
      std::fill_n(track.at(call, step, row), features, 0.0F);
  }

  void store_state(const Call& call, int output, Index cell, const Track& from, Index step) const {
    const TensorDesc& desc = problem_.outputs[output];
    loops::copy(isa_, {1, g_.batch, desc.size(-1)}, {from.at(call, step), from.layout()},
                {call.output(output), g_.state_layout(desc), {cell, 0, 0}});
  }

  void start_forward(const Call& call, Index cell) const {
    const CellTape& tape = tape_[cell];
    for (const PlainParam& param : tape.params) {
      if (!param.copy) continue;
      const TensorDesc& desc = problem_.inputs[param.input];
      copy_on_team(call, desc.shape(), call.input(param.input), Layout(desc),
                   param.copy->in(call.shared),
                   Layout::dense(DataType::float32, desc.shape(), desc.rank() - 1));
    }
    const Index sums = g_.gates * g_.hidden_size;
    for (Index step = 0; const Param bias : {Param::bias_ih, Param::bias_hh}) {
      if (g_.has_biases) {
        const int input = first_forward_input + backward_.param_place(cell, bias);
        loops::copy(isa_, {sums}, {call.input(input), Layout(problem_.inputs[input])},
                    {tape.biases.at(call, step), Layout(DataType::float32, {1})});
      } else {
        clear_state(call, tape.biases, step, sums);
      }
      ++step;
    }
    const Index start = tape.step(-1, g_.steps);
    load_state(call, first_forward_input + hidden_place, cell, tape.hidden, start, g_.state_size);
    if (g_.kind == kernels::Cell::lstm)
      load_state(call, first_forward_input + memory_place, cell, tape.memory, start,
                 g_.hidden_size);
    multiply(call, products_[cell].input_sums, tape.input.at(call, 0),
             tape[Param::weight_ih].data(call), tape.gates.at(call, 0));
  }

  void start_backward(const Call& call, Index cell) const {
    const CellTape& tape = tape_[cell];
    const Track& track = tape.grad_hidden;
    const Index start = tape.step(-1, g_.steps);
    // The last state's gradient passes through the first one's place, which is still free.
    load_state(call, hidden_place, cell, track, start, g_.state_size);
    kernels::combine_kernel(isa_, StepKind::add)(
        {g_.batch, g_.state_size, track.at(call, start), track.stride, 1,
         track.at(call, tape.step(g_.steps - 1, g_.steps)), track.stride, 1},
        1);
    clear_state(call, track, start, g_.state_size);
    if (g_.kind == kernels::Cell::lstm)
      load_state(call, memory_place, cell, tape.grad_memory, 0, g_.hidden_size);
  }

  /// Those of the first states and of the parameters.
  void store_gradients(const Call& call, Index cell) const {
    const CellTape& tape = tape_[cell];
    const WholeProducts& products = products_[cell];
    store_state(call, hidden_place, cell, tape.grad_hidden, tape.step(-1, g_.steps));
    if (g_.kind == kernels::Cell::lstm) store_state(call, memory_place, cell, tape.grad_memory, 0);

    const auto grad_weight = [&](Param param, int index, const Track& gradients,
                                 const float* inputs) {
      multiply(call, products.grad_weights[index], gradients.at(call, 0), inputs,
               call.output(output_of(cell, param)));
    };
    grad_weight(Param::weight_ih, 0, tape.gates, tape.input.at(call, 0));
    grad_weight(Param::weight_hh, 1, tape.hidden_gates,
                tape.hidden.at(call, tape.direction == 0 ? -1 : 1));
    if (g_.projects) grad_weight(Param::weight_hr, 2, tape.grad_hidden, tape.units.at(call, 0));
    if (!g_.has_biases) return;

    float* const sums = tape.biases.at(call, 0);
    for (const Param bias : {Param::bias_ih, Param::bias_hh}) {
      const bool of_input = bias == Param::bias_ih;
      if (of_input || g_.kind == kernels::Cell::gru) {
        multiply(call, products.grad_bias, ones_.in(call.shared),
                 (of_input ? tape.gates : tape.hidden_gates).at(call, 0), sums);
      }
      const TensorDesc& output = problem_.outputs[output_of(cell, bias)];
      loops::copy(isa_, output.shape(), {sums, Layout(DataType::float32, {1})},
                  {call.output(output_of(cell, bias)), Layout(output)});
    }
  }

  const Problem& problem_;
  Backward backward_;
  const Geometry& g_;
  Isa isa_;
  Index rows_;  // Of all the steps.
  runtime::ScratchLayout shared_;
  Tape tape_;
  runtime::Slot<float> ones_;
  std::vector<WholeProducts> products_;
  Index nested_bytes_ = 0;
  runtime::Slot<std::byte> nested_memory_;
};

}  // namespace

Offer plan_taped(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.outputs[sequence_place].element_count() == 0)
    return refuse("the input has no elements");
  return offer<Taped>(problem, cpu);
}

}  // namespace ranvier::ops::recurrent
