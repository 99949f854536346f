#include "ranvier/layer.h"

#include <nanobind/stl/string_view.h>

#include <span>
#include <vector>

#include "arrays.h"
#include "bindings.h"
#include "fields.h"
#include "values.h"
#include "without_gil.h"

namespace ranvier::python {
namespace {

using namespace nb::literals;

Options make_options(Operator op, nb::handle residual, const nb::dict& given) {
  Options options = signature(op).defaults;
  in_function(name(op), [&] {
    for (const auto [key, value] : given) {
      const std::string_view argument = to_text(key, "an option");
      if (!value.is_none()) Field(op, argument).set(options, value, argument);
    }
    if (from_python<bool>(residual, "residual")) add_residual_step(options);
  });
  return options;
}

Layer make_layer(Operator op, const Options& options, nb::handle weight, nb::handle bias,
                 const nb::tuple& parameters) {
  const auto names = signature(op).inputs.subspan(1);
  // The layer takes a copy, so a parameter of a model will do.
  Arrays arrays(static_cast<int>(names.size()), Arrays::Autograd::ignore);
  in_function(name(op), [&] {
    if (2 + parameters.size() > names.size()) refuse("the parameters", "are too many");
    arrays.set_input(0, weight, "weight");
    if (!bias.is_none()) arrays.set_input(1, bias, "bias");
    for (int position = 2; const nb::handle parameter : parameters) {
      if (!parameter.is_none()) arrays.set_input(position, parameter, names[position]);
      ++position;
    }
  });
  std::vector<ConstView> views(arrays.inputs().begin(), arrays.inputs().end());
  views.resize(names.size());
  const WithoutGil unlocked;
  return {op, options, views[0], views[1], std::span(views).subspan(2)};
}

class PythonLayer {
 public:
  PythonLayer(std::string_view op, nb::handle weight, nb::handle bias, nb::handle residual,
              const nb::dict& options, const nb::tuple& parameters)
      : op_(parse<Operator>(op, "operator")),
        layer_(make_layer(op_, make_options(op_, residual, options), weight, bias, parameters)),
        takes_residual_(from_python<bool>(residual, "residual")) {}

  nb::object call(nb::handle input, nb::handle operands, nb::handle residual,
                  nb::handle out) const {
    Arrays arrays(1);
    in_function(name(op_), [&] {
      if (residual.is_none() == takes_residual_) {
        refuse("residual", "must be given if, and only if, the layer was made with residual=True",
               Error::Kind::type);
      }
      arrays.set_input(0, input, "input");
      if (!operands.is_none()) arrays.add_operands(operands, "operands");
      if (takes_residual_) arrays.add_operand(residual, "residual");
      if (!out.is_none()) arrays.set_outputs(out, "out");
      if (arrays.outputs().size() > 1) refuse_type("out", "one array", out);
    });
    if (!arrays.device().is_cpu()) return queue(arrays);
    Tensor made = compute(arrays);
    return arrays.result({&made, 1});
  }

  std::size_t bytes() const { return layer_.bytes(); }

 private:
  Tensor compute(const Arrays& arrays) const {
    const WithoutGil unlocked;
    const ConstView& input = arrays.inputs().front();
    const auto operands = std::span(arrays.inputs()).subspan(1);
    if (!arrays.outputs().empty()) {
      layer_(input, arrays.outputs().front(), operands);
      return {};
    }
    return layer_.apply(input, operands);
  }

  Plan plan(const Arrays& arrays) const {
    const WithoutGil unlocked;
    return layer_.plan(arrays.inputs().front().desc,
                       arrays.outputs().empty() ? TensorDesc() : arrays.outputs().front().desc,
                       descs_of(std::span(arrays.inputs()).subspan(1)));
  }

  nb::object queue(Arrays& arrays) const {
    return arrays.queue(plan(arrays), [&](const Resources& resources) {
      layer_(arrays.inputs().front(), arrays.outputs().front(),
             std::span(arrays.inputs()).subspan(1), resources);
    });
  }

  Operator op_;
  Layer layer_;
  bool takes_residual_;
};

}  // namespace

void bind_layer(nb::module_& module) {
  nb::class_<PythonLayer>(module, "Layer", "An operator with its own packed copy of the weights.")
      .def(nb::init<std::string_view, nb::handle, nb::handle, nb::handle, const nb::dict&,
                    const nb::tuple&>(),
           "operator"_a, "weight"_a.none(), "bias"_a.none(), "residual"_a.none(), "options"_a,
           "parameters"_a = nb::tuple())
      .def("__call__", &PythonLayer::call, "input"_a.none(), nb::kw_only(),
           "operands"_a = nb::none(), "residual"_a = nb::none(), "out"_a = nb::none(),
           "Apply the layer to an input of any batch and image size.")
      .def_prop_ro("nbytes", &PythonLayer::bytes,
                   "The memory that it holds. This grows when a size first needs a derived form.");
}

}  // namespace ranvier::python
