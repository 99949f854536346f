#include "recurrent.h"

#include <nanobind/stl/string_view.h>

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "bindings.h"
#include "ranvier/operators.h"
#include "ranvier/recurrent.h"
#include "stored.h"
#include "values.h"
#include "without_gil.h"

namespace ranvier::python {
namespace {

using namespace nb::literals;

/// Also lists the descriptions that `params` have, in `given`.
RecurrentLayer make_layer(Operator op, nb::handle params, std::vector<TensorDesc>& given,
                          const RecurrentOptions& options) {
  // The layer takes a copy, so the parameters of a model will do.
  Arrays arrays(0, Arrays::Autograd::ignore);
  in_function(name(op), [&] {
    arrays.set_inputs_from(0, params, "params");
    arrays.require_cpu();
  });
  given = descs_of(arrays.inputs());
  const WithoutGil unlocked;
  return {op, arrays.inputs(), options};
}

class PythonRecurrentLayer {
 public:
  PythonRecurrentLayer(std::string_view op, nb::handle params, nb::handle num_layers,
                       nb::handle nonlinearity, nb::handle bias, nb::handle batch_first,
                       nb::handle bidirectional)
      : op_(parse<Operator>(op, "operator")),
        layer_(make_layer(op_, params, given_, in_function(op, [&] {
                            return RecurrentOptions{
                                .has_biases = from_python<bool>(bias, "bias"),
                                .num_layers = from_python<std::int64_t>(num_layers, "num_layers"),
                                .bidirectional = from_python<bool>(bidirectional, "bidirectional"),
                                .batch_first = from_python<bool>(batch_first, "batch_first"),
                                .nonlinearity =
                                    from_python<Nonlinearity>(nonlinearity, "nonlinearity")};
                          }))) {}

  nb::object call(nb::handle input, nb::handle hx, nb::handle out) const {
    Arrays arrays(3);
    in_function(name(op_), [&] {
      arrays.set_input(0, input, "input");
      arrays.require_cpu();
      set_states(op_, arrays, hx, "hx");
      if (!out.is_none()) arrays.set_outputs(out, "out");
    });
    auto [output, h_n, c_n] = compute(arrays);
    std::array made{std::move(output), std::move(h_n), std::move(c_n)};
    if (op_ != Operator::lstm) return arrays.result(std::span(made).first(2));
    const nb::object flat = arrays.result(made);
    return nb::make_tuple(flat[0], nb::make_tuple(flat[1], flat[2]));
  }

  std::size_t bytes() const { return layer_.bytes(); }

  nb::list stored_params() const {
    nb::list stored;
    for (std::size_t i = 0; const ConstView& kept : layer_.params()) {
      // The layer may have widened a matrix, and given its gates a dimension of their own.
      const TensorDesc& given = given_[i++];
      const Tensor copy = reorder(kept, {given.type(), kept.desc.shape()});
      stored.append(to_stored({copy.data(), TensorDesc(given.type(), given.shape())}));
    }
    return stored;
  }

 private:
  RecurrentResult compute(const Arrays& arrays) const {
    const WithoutGil unlocked;
    const auto input = [&](std::size_t i) {
      return i < arrays.inputs().size() ? arrays.inputs()[i] : ConstView();
    };
    if (arrays.outputs().empty()) return layer_(input(0), input(1), input(2));
    layer_.run(input(0), input(1), input(2), arrays.outputs());
    return {};
  }

  Operator op_;
  std::vector<TensorDesc> given_;
  RecurrentLayer layer_;
};

}  // namespace

void set_states(Operator op, Arrays& arrays, nb::handle states, std::string_view argument) {
  if (states.is_none()) return;
  if (op != Operator::lstm) {
    arrays.set_input(1, states, argument);
    return;
  }
  if (!is_sequence(states) || nb::len(states) != 2)
    refuse_type(argument, "a pair of arrays (h_0, c_0)", states);
  arrays.set_inputs_from(1, states, argument);
}

void bind_recurrent_layer(nb::module_& module) {
  nb::class_<PythonRecurrentLayer>(module, "RecurrentLayer",
                                   "A recurrent network with its own packed copy of the weights.")
      .def(nb::init<std::string_view, nb::handle, nb::handle, nb::handle, nb::handle, nb::handle,
                    nb::handle>(),
           "operator"_a, "params"_a.none(), "num_layers"_a.none(), "nonlinearity"_a.none(),
           "bias"_a.none(), "batch_first"_a.none(), "bidirectional"_a.none())
      .def("__call__", &PythonRecurrentLayer::call, "input"_a.none(), "hx"_a = nb::none(),
           nb::kw_only(), "out"_a = nb::none(),
           "Return the output and the last states, as PyTorch's module does.")
      .def("_params", &PythonRecurrentLayer::stored_params)
      .def_prop_ro("nbytes", &PythonRecurrentLayer::bytes, "The memory that it holds.");
}

}  // namespace ranvier::python
