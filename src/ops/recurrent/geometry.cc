#include "ops/recurrent/geometry.h"

#include <string>

#include "ops/checks.h"

namespace ranvier::ops::recurrent {
namespace {

using kernels::Cell;

constexpr std::string_view param_names[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh",
                                            "weight_hr"};

Cell kind_of(Operator op, Nonlinearity nonlinearity) {
  if (!is_known(nonlinearity))
    fail("nonlinearity is ", static_cast<int>(nonlinearity), ", which does not exist");
  if (op == Operator::rnn) return nonlinearity == Nonlinearity::relu ? Cell::relu : Cell::tanh;
  if (op != Operator::gru && op != Operator::lstm) fail("this operator is not recurrent");
  if (nonlinearity != Nonlinearity::tanh)
    fail("nonlinearity is ", nonlinearity, ", but only rnn has a choice");
  return op == Operator::gru ? Cell::gru : Cell::lstm;
}

constexpr int gate_count(Cell kind) {
  if (kind == Cell::lstm) return 4;
  return kind == Cell::gru ? 3 : 1;
}

/// With the name that PyTorch's modules give it: "params[5] (weight_hh_l0_reverse)".
std::string describe(const Network& network, Index cell, Param param) {
  return concatenate("params[", network.position(cell, param), "] (",
                     param_names[static_cast<int>(param)], "_l", cell / network.directions,
                     cell % network.directions == 1 ? "_reverse)" : ")");
}

void check_state(std::string_view argument, const TensorDesc& state, const Dims& shape) {
  if (!state.present()) return;
  check_floating(argument, state);
  if (state.shape() != shape)
    fail(argument, " has the shape ", state.shape(), ", but must have ", shape);
}

}  // namespace

Network::Network(Operator op, const RecurrentOptions& options, std::span<const TensorDesc> params)
    : kind(kind_of(op, options.nonlinearity)),
      gates(gate_count(kind)),
      layers(options.num_layers),
      directions(options.bidirectional ? 2 : 1),
      has_biases(options.has_biases) {
  check_count(params);
  const auto depth_of = [&](Param param, Index lowest) {
    const TensorDesc& matrix = params[position(0, param)];
    if (matrix.rank() < 2 || matrix.size(-1) < lowest) {
      fail(describe(*this, 0, param), " has the shape ", matrix.shape(), ", but must be a matrix",
           lowest > 0 ? " that is not empty" : "");
    }
    return matrix.size(-1);
  };
  input_size = depth_of(Param::weight_ih, 0);
  state_size = depth_of(Param::weight_hh, 1);
  hidden_size = projects ? depth_of(Param::weight_hr, 1) : state_size;
  check_shapes(params);
}

void Network::check_count(std::span<const TensorDesc> params) {
  if (layers < 1) fail("num_layers is ", layers, ", but must be at least 1");
  const Index count = checked_product(checked_product(layers, directions), params_per_cell());
  projects = kind == Cell::lstm && std::ssize(params) == count + cells();
  if (projects || std::ssize(params) == count) return;
  fail("params has ", params.size(), " tensors, but num_layers=", layers,
       ", bidirectional=", directions == 2, " and has_biases=", has_biases, " need ", count,
       kind == Cell::lstm ? concatenate(", or ", count + cells(), " with projections") : "");
}

void Network::check_shapes(std::span<const TensorDesc> params) const {
  const auto check = [&](Index cell, Param param, const Dims& shape, const Dims& other_shape) {
    const TensorDesc& desc = params[position(cell, param)];
    if (!is_floating(desc.type())) check_floating(describe(*this, cell, param), desc);
    if (desc.shape() != shape && desc.shape() != other_shape)
      fail(describe(*this, cell, param), " has the shape ", desc.shape(), ", but must have ",
           shape);
  };
  for (Index cell = 0; cell < cells(); ++cell) {
    for (const Param param : {Param::weight_ih, Param::weight_hh, Param::weight_hr}) {
      if (!has(param)) continue;
      const Dims shape = matrix_shape(cell, param);
      check(cell, param, {shape[0] * shape[1], shape[2]}, shape);
    }
    for (const Param param : {Param::bias_ih, Param::bias_hh}) {
      if (has(param)) check(cell, param, {gates * hidden_size}, {gates * hidden_size});
    }
  }
}

bool Network::has(Param param) const {
  return param == Param::weight_hr ? projects : param <= Param::weight_hh || has_biases;
}

int Network::position(Index cell, Param param) const {
  const int within = param == Param::weight_hr ? params_per_cell() - 1 : static_cast<int>(param);
  return static_cast<int>(cell) * params_per_cell() + within;
}

Dims Network::matrix_shape(Index cell, Param param) const {
  if (param == Param::weight_hr) return {1, state_size, hidden_size};
  if (param == Param::weight_hh) return {gates, hidden_size, state_size};
  return {gates, hidden_size, cell < directions ? input_size : output_size()};
}

Geometry::Geometry(const Problem& problem)
    : Network(problem.op, options_of<RecurrentOptions>(problem),
              std::span(problem.inputs).subspan(first_param)),
      batched(problem.inputs[sequence_place].rank() == 3),
      batch_first(batched && options_of<RecurrentOptions>(problem).batch_first) {
  const TensorDesc& input = problem.inputs[sequence_place];
  check_floating("input", input);
  if (!batched && input.rank() != 2)
    fail("input has the shape ", input.shape(), ", but must have 2 or 3 dimensions");
  if (input.size(-1) != input_size)
    fail("input has the shape ", input.shape(), ", but the weights take ", input_size, " features");
  steps = input.size(batch_first ? 1 : 0);
  if (steps == 0) fail("input has the shape ", input.shape(), ", but must have at least one step");
  if (batched) batch = input.size(batch_first ? 0 : 1);

  if (kind != Cell::lstm && problem.inputs[memory_place].present())
    fail("cx is ", problem.inputs[memory_place], ", but only lstm has a cell state");
  check_state("hx", problem.inputs[hidden_place], state_shape(state_size));
  check_state("cx", problem.inputs[memory_place], state_shape(hidden_size));
}

Layout Geometry::sequence_layout(const TensorDesc& desc) const {
  return batch_first ? Layout(desc).select({1, 0, 2}) : state_layout(desc);
}

Layout Geometry::state_layout(const TensorDesc& desc) const {
  return batched ? Layout(desc) : Layout(desc).select({0, -1, 1});
}

Dims Geometry::state_shape(Index features) const {
  return batched ? Dims{cells(), batch, features} : Dims{cells(), features};
}

}  // namespace ranvier::ops::recurrent
