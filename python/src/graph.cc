// What the PyTorch back end builds on. None of it is public.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <utility>

#include "arrays.h"
#include "bindings.h"
#include "tape.h"
#include "torch_threads.h"
#include "values.h"
#include "without_gil.h"

namespace ranvier::python {
namespace {

using Integers = std::vector<std::int64_t>;
/// A type's name and a shape.
using Form = std::pair<std::string, Integers>;

std::vector<Value> pick(const std::vector<Value>& values, const std::vector<std::size_t>& slots) {
  std::vector<Value> picked;
  picked.reserve(slots.size());
  for (const std::size_t slot : slots) picked.push_back(values.at(slot));
  return picked;
}

/// The forms in `slots` for inputs of these forms. It raises if the tape is not valid for them.
std::vector<Form> infer(const Tape& tape, const std::vector<Form>& inputs,
                        const Integers& parameters, const std::vector<std::size_t>& slots) {
  std::vector<ConstView> views;
  views.reserve(inputs.size());
  for (const auto& [type, shape] : inputs)
    views.emplace_back(nullptr,
                       TensorDesc(parse<DataType>(type, "a type"), {shape.begin(), shape.end()}));
  std::vector<Form> forms;
  const Graph graph([&](GraphBuilder& builder, std::span<const Value> values) {
    for (const Value value : pick(tape.replay(builder, values), slots)) {
      const Dims shape = builder.shape(value);
      forms.emplace_back(name(builder.type(value)), Integers(shape.begin(), shape.end()));
    }
    return std::vector<Value>();
  });
  graph.scratch_bytes(views, {}, {.parameters = parameters});
  return forms;
}

void make_constant(Constant* self, nb::handle array, bool for_linear) {
  Arrays arrays(1, Arrays::Autograd::ignore);
  arrays.set_input(0, array, "a weight");
  arrays.require_cpu();
  const ConstView& values = arrays.inputs().front();
  const TensorDesc dense(values.desc.type(), values.desc.shape());
  const bool packs = for_linear && dense.rank() == 2 && dense.element_count() > 0;
  new (self)
      Constant(values, packs ? preferred_weights(Operator::linear, MatmulOptions{}, dense) : dense);
}

/// `constants` has an entry for each of the tape's inputs. A run brings those that are empty.
void make_graph(Graph* self, const Tape& tape, const std::vector<std::size_t>& outputs,
                const std::vector<std::optional<Constant>>& constants) {
  new (self) Graph([=](GraphBuilder& builder, std::span<const Value> given) {
    std::vector<Value> inputs;
    inputs.reserve(constants.size());
    auto next = given.begin();
    for (const auto& constant : constants) {
      if (!constant && next == given.end()) refuse("an input", "is missing");
      inputs.push_back(constant ? builder.constant(*constant) : *next++);
    }
    return pick(tape.replay(builder, inputs), outputs);
  });
}

template <auto Method>
auto run_graph(const Graph& graph, nb::handle inputs, nb::handle outputs,
               const Integers& parameters, int threads) {
  Arrays arrays(0, Arrays::Autograd::ignore);
  arrays.add_operands(inputs, "an input");
  arrays.set_outputs(outputs, "an output");
  arrays.require_cpu();
  TorchThreads pool(threads);
  const WithoutGil unlocked;
  return (graph.*Method)(arrays.inputs(), arrays.outputs(),
                         {.parameters = parameters, .pool = pool.if_usable()});
}

void bind_tape(nb::module_& module) {
  nb::class_<Symbol>(module, "Symbol").def(nb::init<std::size_t>());
  nb::class_<Tape>(module, "Tape")
      .def(nb::init<>())
      .def("input", &Tape::input)
      .def("label", &Tape::label)
      .def("scalar",
           [](Tape& self, std::string_view type, nb::handle value) {
             return self.scalar(parse<DataType>(type, "a type"), value);
           })
      .def("arange", &Tape::arange)
      .def("call",
           [](Tape& self, std::string_view op, std::vector<int> inputs, const nb::dict& options,
              int results) {
             return self.call(parse<Operator>(op, "operator"), std::move(inputs), options, results);
           })
      .def("view", &Tape::view)
      .def("infer", infer);
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_tape(module);
  nb::class_<Constant>(module, "Constant").def("__init__", make_constant);
  using Run = void (Graph::*)(List<ConstView>, List<View>, const Graph::Extras&) const;
  nb::class_<Graph>(module, "Graph")
      .def("__init__", make_graph)
      .def("run", run_graph<static_cast<Run>(&Graph::run)>)
      .def("profile", run_graph<&Graph::profile>);
  nb::class_<NodeProfile>(module, "NodeProfile")
      .def_ro("label", &NodeProfile::label)
      .def_prop_ro("operator", [](const NodeProfile& self) { return name(self.problem.op); })
      .def_ro("candidate", &NodeProfile::candidate)
      .def_rw("start_seconds", &NodeProfile::start_seconds)
      .def_ro("seconds", &NodeProfile::seconds)
      .def_ro("limit_seconds", &NodeProfile::limit_seconds);
  module.def("to_table", [](const std::vector<NodeProfile>& nodes) { return to_table(nodes); });
  module.def("to_trace", [](const std::vector<NodeProfile>& nodes) { return to_trace(nodes); });
  module.def("find_openmp_in", TorchThreads::find_in);
}

}  // namespace ranvier::python
