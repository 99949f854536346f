#include "ranvier/layer.h"

#include <nanobind/stl/string_view.h>

#include <span>
#include <vector>

#include "arrays.h"
#include "bindings.h"
#include "fields.h"
#include "quantization.h"
#include "stored.h"
#include "values.h"
#include "without_gil.h"

namespace ranvier::python {
namespace {

using namespace nb::literals;

bool adds(nb::handle residual) {
  return nb::isinstance<Quantization>(residual) || from_python<bool>(residual, "residual");
}

/// The parameters of such a layer are its input's `Quantization`, and its weights' scale and zero
/// point.
bool is_quantized(Operator op) { return name(op).starts_with("quantized_"); }

Quantization input_quantization(const nb::tuple& parameters) {
  if (parameters[0].is_none()) return {};
  if (!nb::isinstance<Quantization>(parameters[0]))
    refuse_type("input_quantization", "a Quantization", parameters[0]);
  return nb::cast<Quantization>(parameters[0]);
}

Options make_options(Operator op, nb::handle residual, const nb::dict& given) {
  constexpr std::string_view last = "output_quantization";
  Options options = signature(op).defaults;
  in_function(name(op), [&] {
    nb::handle quantization;
    for (const auto [key, value] : given) {
      const std::string_view argument = to_text(key, "an option");
      if (value.is_none()) continue;
      if (argument == last) {
        quantization = value;
      } else {
        Field(op, argument).set(options, value, argument);
      }
    }
    if (adds(residual)) {
      add_residual_step(options, nb::isinstance<Quantization>(residual)
                                     ? nb::cast<Quantization>(residual)
                                     : Quantization());
    }
    if (quantization) quantize_output(options, quantization, last);
  });
  return options;
}

/// `arrays` starts with the weights and the bias.
void set_quantization(Arrays& arrays, const nb::tuple& parameters) {
  if (const auto input = input_quantization(parameters); input.present()) {
    set_scale(arrays, 2, nb::float_(input.scale), "input_quantization's scale");
    set_zero_point(arrays, 3, input.dtype, nb::int_(input.zero_point),
                   "input_quantization's zero point");
  }
  if (!parameters[1].is_none()) set_scale(arrays, 4, parameters[1], "weight_scale");
  if (parameters[2].is_none()) return;
  set_zero_point(arrays, 5, arrays.inputs().front().desc.type(), parameters[2],
                 "weight_zero_point");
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
    if (is_quantized(op)) {
      set_quantization(arrays, parameters);
      return;
    }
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
        takes_residual_(adds(residual)) {
    if (!is_quantized(op_)) return;
    input_type_ = input_quantization(parameters).dtype;
    takes_scale_ = input_type_ == DataType::none && !parameters[1].is_none();
  }

  nb::object call(nb::handle input, nb::handle scale, nb::handle zero_point, nb::handle operands,
                  nb::handle residual, nb::handle out) const {
    Arrays arrays(takes_scale_ ? 3 : 1);
    in_function(name(op_), [&] {
      if (residual.is_none() == takes_residual_) {
        refuse("residual", "must be given if, and only if, the layer was made with residual=True",
               Error::Kind::type);
      }
      arrays.set_input(0, input, "input");
      set_input_quantization(arrays, scale, zero_point);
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

  nb::dict stored_tensors() const {
    nb::dict stored;
    for (std::size_t input = 1; const Tensor& tensor : layer_.tensors()) {
      const std::string_view argument = signature(op_).inputs[input++];
      if (tensor.desc().present()) stored[nb::cast(argument)] = to_stored(tensor);
    }
    return stored;
  }

 private:
  void set_input_quantization(Arrays& arrays, nb::handle scale, nb::handle zero_point) const {
    if (scale.is_none() == takes_scale_ || (!takes_scale_ && !zero_point.is_none())) {
      refuse(takes_scale_ || !scale.is_none() ? "input_scale" : "input_zero_point",
             "comes with each call if, and only if, the layer was made with a weight_scale and no "
             "input_quantization",
             Error::Kind::type);
    }
    const DataType type = arrays.inputs().front().desc.type();
    if (input_type_ != DataType::none && type != input_type_) {
      refuse("input",
             "has the type " + std::string(name(type)) + ", but input_quantization has " +
                 std::string(name(input_type_)),
             Error::Kind::type);
    }
    if (!takes_scale_) return;
    set_scale(arrays, 1, scale, "input_scale");
    if (zero_point.is_none()) return;
    set_zero_point(arrays, 2, type, zero_point, "input_zero_point");
  }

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
  bool takes_scale_ = false;
  DataType input_type_ = DataType::none;  ///< Where the layer has fixed it.
};

}  // namespace

void bind_layer(nb::module_& module) {
  nb::class_<PythonLayer>(module, "Layer", "An operator with its own packed copy of the weights.")
      .def(nb::init<std::string_view, nb::handle, nb::handle, nb::handle, const nb::dict&,
                    const nb::tuple&>(),
           "operator"_a, "weight"_a.none(), "bias"_a.none(), "residual"_a.none(), "options"_a,
           "parameters"_a = nb::tuple())
      .def("__call__", &PythonLayer::call, "input"_a.none(), "input_scale"_a = nb::none(),
           "input_zero_point"_a = nb::none(), nb::kw_only(), "operands"_a = nb::none(),
           "residual"_a = nb::none(), "out"_a = nb::none(),
           "Apply the layer to an input of any batch and image size.")
      .def("_tensors", &PythonLayer::stored_tensors)
      .def_prop_ro("nbytes", &PythonLayer::bytes,
                   "The memory that it holds. This grows when a size first needs a derived form.");
}

}  // namespace ranvier::python
