#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "ranvier/error.h"

namespace ranvier::python {

namespace nb = nanobind;

[[noreturn]] inline void refuse(std::string_view argument, std::string_view reason,
                                Error::Kind kind = Error::Kind::value) {
  throw Error(std::string(argument).append(" ").append(reason), kind);
}

[[noreturn]] inline void refuse_type(std::string_view argument, std::string_view expected,
                                     nb::handle value) {
  // A repr can be as long as a tensor is.
  const nb::object brief = nb::module_::import_("reprlib").attr("repr");
  refuse(argument,
         std::string("must be ").append(expected).append(", not ") + nb::str(brief(value)).c_str(),
         Error::Kind::type);
}

/// Runs `body`, and starts the message of any `Error` from it with `function`.
decltype(auto) in_function(std::string_view function, auto&& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw Error(std::string(function).append(": ").append(error.what()), error.kind());
  }
}

/// Raises `error` in Python.
inline void set_python_error(const Error& error) {
  PyErr_SetString(error.kind() == Error::Kind::type     ? PyExc_TypeError
                  : error.kind() == Error::Kind::device ? PyExc_RuntimeError
                                                        : PyExc_ValueError,
                  error.what());
}

/// Owns the result of a call to Python's C API, where null means that it raised.
inline nb::object checked(PyObject* result) {
  if (!result) nb::raise_python_error();
  return nb::steal(result);
}

}  // namespace ranvier::python
