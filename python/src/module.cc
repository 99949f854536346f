#include <nanobind/stl/string_view.h>

#include <exception>

#include "bindings.h"
#include "ranvier/settings.h"
#include "values.h"

namespace ranvier::python {
namespace {

using namespace nb::literals;

void translate_error(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    set_python_error(error);
  }
}

void make_activation(ActivationFn* self, nb::handle name, nb::handle alpha, nb::handle beta) {
  in_function("Activation", [&] {
    auto activation = from_python<ActivationFn>(name, "name");
    if (!alpha.is_none()) assign(activation.alpha, alpha, "alpha");
    if (!beta.is_none()) assign(activation.beta, beta, "beta");
    new (self) ActivationFn(activation);
  });
}

/// The `__reduce__` of a class whose constructor takes these attributes.
auto remade_from(auto... attributes) {
  return [=](nb::handle self) {
    return nb::make_tuple(self.type(), nb::make_tuple(self.attr(attributes)...));
  };
}

void bind_steps(nb::module_& module) {
  nb::class_<ActivationFn>(module, "Activation",
                           "An activation with its parameters: Activation('clip', 0, 6).")
      .def("__init__", make_activation, "name"_a, "alpha"_a = nb::none(), "beta"_a = nb::none())
      .def_prop_ro("name", [](const ActivationFn& self) { return name(self.kind); })
      .def_ro("alpha", &ActivationFn::alpha)
      .def_ro("beta", &ActivationFn::beta)
      .def("__reduce__", remade_from("name", "alpha", "beta"))
      .def("__repr__", [](const ActivationFn& self) {
        return nb::str("Activation({!r}, {:g}, {:g})")
            .format(name(self.kind), self.alpha, self.beta);
      });

  nb::class_<Quantization>(module, "Quantization",
                           "An int8 or uint8 `q` stands for (q - zero_point) * scale.")
      .def(
          "__init__",
          [](Quantization* self, nb::handle dtype, nb::handle scale, nb::handle zero_point) {
            in_function("Quantization", [&] {
              new (self) Quantization{from_python<DataType>(dtype, "dtype"),
                                      from_python<float>(scale, "scale"),
                                      from_python<std::int64_t>(zero_point, "zero_point")};
            });
          },
          "dtype"_a, "scale"_a, "zero_point"_a = 0)
      .def_prop_ro("dtype", [](const Quantization& self) { return name(self.dtype); })
      .def_ro("scale", &Quantization::scale)
      .def_ro("zero_point", &Quantization::zero_point)
      .def("__reduce__", remade_from("dtype", "scale", "zero_point"))
      .def("__repr__", [](const Quantization& self) {
        return nb::str("Quantization({!r}, {:g}, {})")
            .format(name(self.dtype), self.scale, self.zero_point);
      });

  nb::class_<Step>(module, "Accumulate", "The epilogue step that adds scale times the old `out`.")
      .def(
          "__init__", [](Step* self, float scale) { new (self) Step(Step::accumulate(scale)); },
          "scale"_a = 1)
      .def_ro("scale", &Step::scale)
      .def("__reduce__", remade_from("scale"))
      .def("__repr__",
           [](const Step& self) { return nb::str("Accumulate({:g})").format(self.scale); });

  // Pickles name a class by its module, and only the public one is sure to last.
  for (const char* type : {"Activation", "Quantization", "Accumulate"})
    module.attr(type).attr("__module__") = "ranvier";
}

}  // namespace
}  // namespace ranvier::python

// NOLINTNEXTLINE: the macro sets the names and the parameter's type.
NB_MODULE(_core, module) {
  using namespace ranvier::python;
  // A layer that is still alive when the interpreter exits is no fault.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  module.attr("__version__") = ranvier::version();
  bind_steps(module);
  bind_functions(module);
  bind_graph(module);
  bind_layer(module);
  bind_recurrent_layer(module);
  bind_reorder(module);
  bind_settings(module);
  bind_stored(module);
}
