// Builds a Python function from a signature that is written in Python. A call matches its
// arguments in C++ and converts only those that it was given.

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <memory>
#include <new>
#include <vector>

#include "bindings.h"
#include "call.h"
#include "fields.h"
#include "quantization.h"
#include "ranvier/plan.h"
#include "values.h"

namespace ranvier::python {
namespace {

constexpr std::size_t max_parameters = 20;

/// Each parameter's argument, or null.
using Arguments = std::array<nb::handle, max_parameters>;

struct Parameter {
  std::string name;
  /// The name, interned like the keywords in compiled Python code.
  nb::object key;
  Binder bind;
  bool required;
  bool none_is_default;
};

class Function {
 public:
  /// `signature` is a `ranvier._native.Signature`.
  explicit Function(nb::handle signature);

  /// The Python function, which keeps `holder` alive.
  nb::object publish(nb::handle holder) {
    nb::object made =
        checked(PyCFunction_NewEx(&definition_, holder.ptr(), nb::str("ranvier").ptr()));
    published_ = made;
    return made;
  }

  /// The arguments are laid out as for a vectorcall.
  nb::object call(PyObject* const* values, std::size_t positional, nb::handle keywords) const {
    Call call = bind(values, positional, keywords);
    if (!call.arrays.need_gradients()) return call.run();
    // This checks the call as a whole, which Python will take apart.
    infer_outputs(call.op, call.options, descs_of(call.arrays.inputs()));
    const Arguments arguments = match(values, positional, keywords);
    const nb::dict given;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (arguments[i]) given[parameters_[i].key] = arguments[i];
    }
    return run_with_autograd(published_, given);
  }

  Call bind(PyObject* const* values, std::size_t positional, nb::handle keywords) const {
    Call call = in_function(name_, [&] { return bind(match(values, positional, keywords)); });
    call.update_running_in_place();
    return call;
  }

 private:
  Arguments match(PyObject* const* values, std::size_t positional, nb::handle keywords) const;
  Call bind(const Arguments& arguments) const;
  std::size_t position_of(nb::handle keyword) const;

  std::string name_;
  std::string doc_;
  Operator op_;
  std::size_t positional_count_;
  int input_count_ = 0;
  std::vector<Parameter> parameters_;
  Options defaults_;
  PyMethodDef definition_{};
  nb::handle published_;
};

// A built-in function gets its state as `self`. Where that is a module, Python prints and pickles
// it as a plain function and not as a method. So each has a module of its own, to hold this.
Function*& function_in(PyObject* holder) {
  return *static_cast<Function**>(PyModule_GetState(holder));
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it only stores addresses.
PyModuleDef holder_definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "ranvier",
    .m_doc = nullptr,
    .m_size = sizeof(Function*),
    .m_methods = nullptr,
    .m_slots = nullptr,
    .m_traverse = nullptr,
    .m_clear = nullptr,
    .m_free = [](void* holder) { delete function_in(static_cast<PyObject*>(holder)); },
};

PyObject* call_function(PyObject* holder, PyObject* const* values, Py_ssize_t positional,
                        PyObject* keywords) noexcept {
  try {
    return function_in(holder)->call(values, positional, keywords).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    set_python_error(error);
  } catch (const std::bad_alloc& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

Function::Function(nb::handle signature)
    : name_(nb::cast<std::string>(signature.attr("name"))),
      doc_(nb::cast<std::string>(signature.attr("doc"))),
      op_(from_python<Operator>(signature.attr("operator"), "operator")),
      positional_count_(nb::cast<std::size_t>(signature.attr("positional_count"))) {
  const nb::dict defaults(signature.attr("defaults"));
  for (const auto [name, target] : nb::dict(signature.attr("targets"))) {
    auto text = nb::cast<std::string>(name);
    nb::object key = checked(PyUnicode_InternFromString(text.c_str()));
    const bool required = !defaults.contains(target);
    parameters_.push_back({.name = std::move(text),
                           .key = std::move(key),
                           .bind = binder_for(op_, to_text(target, "target")),
                           .required = required,
                           .none_is_default = !required && defaults[target].is_none()});
    input_count_ = std::max(input_count_, input_position(op_, to_text(target, "target")) + 1);
  }
  if (parameters_.size() > max_parameters) refuse(name_, "has too many parameters");

  Call blank{op_, ranvier::signature(op_).defaults, Arrays(input_count_)};
  for (const auto [target, value] : defaults) {
    const std::string_view text = to_text(target, "target");
    if (!value.is_none()) binder_for(op_, text)(blank, value, text);
  }
  defaults_ = blank.options;
  // Python's method table holds every kind of function under one type.
  const auto entry = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_function));
  definition_ = {name_.c_str(), entry, METH_FASTCALL | METH_KEYWORDS, doc_.c_str()};
}

std::size_t Function::position_of(nb::handle keyword) const {
  auto found = std::ranges::find_if(parameters_, [&](const auto& p) { return p.key.is(keyword); });
  if (found == parameters_.end()) {
    const std::string_view text = to_text(keyword, "a keyword");
    found = std::ranges::find(parameters_, text, &Parameter::name);
    if (found == parameters_.end()) refuse(text, "is not a parameter", Error::Kind::type);
  }
  return found - parameters_.begin();
}

Arguments Function::match(PyObject* const* values, std::size_t positional,
                          nb::handle keywords) const {
  if (positional > positional_count_) {
    refuse(std::to_string(positional),
           "positional arguments were given; the most is " + std::to_string(positional_count_),
           Error::Kind::type);
  }
  Arguments arguments;
  std::copy_n(values, positional, arguments.begin());
  if (!keywords) return arguments;
  values += positional;
  for (const nb::handle keyword : nb::borrow<nb::tuple>(keywords)) {
    const std::size_t i = position_of(keyword);
    if (arguments[i]) refuse(parameters_[i].name, "is given twice", Error::Kind::type);
    arguments[i] = *values++;
  }
  return arguments;
}

// The signature's order is the order of binding: an input comes before `inplace`, and an
// epilogue and its operands before `residual`.
Call Function::bind(const Arguments& arguments) const {
  Call call{op_, defaults_, Arrays(input_count_, Arrays::Autograd::notice)};
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    if (!arguments[i]) {
      if (parameter.required) refuse(parameter.name, "is missing", Error::Kind::type);
    } else if (!parameter.none_is_default || !arguments[i].is_none()) {
      parameter.bind(call, arguments[i], parameter.name);
    }
  }
  if (call.zero_point) {
    set_zero_point(call.arrays, 2, std::get<QuantizeOptions>(call.options).dtype, call.zero_point,
                   "zero_point");
  }
  return call;
}

nb::object make_function(nb::handle signature) {
  const nb::object holder = checked(PyModule_Create(&holder_definition));
  Function*& function = function_in(holder.ptr());
  function = new Function(signature);
  return function->publish(holder);
}

nb::dict list_candidates(nb::handle function, const nb::tuple& positional,
                         const nb::dict& keywords) {
  const nb::object holder = nb::getattr(function, "__self__", nb::none());
  if (!nb::isinstance<nb::module_>(holder) || PyModule_GetDef(holder.ptr()) != &holder_definition) {
    refuse_type("candidates: function", "one of Ranvier's operators", function);
  }
  std::vector<PyObject*> values;
  for (const nb::handle value : positional) values.push_back(value.ptr());
  for (const auto [keyword, value] : keywords) values.push_back(value.ptr());
  Call call =
      function_in(holder.ptr())->bind(values.data(), positional.size(), nb::tuple(keywords.keys()));
  call.arrays.move_scalars();
  nb::dict refusals;
  for (const auto& [name, refusal] : candidates(call.problem())) {
    refusals[nb::cast(name)] = refusal.empty() ? nb::none() : nb::cast(refusal);
  }
  return refusals;
}

}  // namespace

void bind_functions(nb::module_& module) {
  module.def("make_function", make_function);
  module.def("candidates", list_candidates);
}

}  // namespace ranvier::python
