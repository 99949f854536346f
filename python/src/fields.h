#pragma once

#include <cstddef>
#include <string_view>

#include "errors.h"
#include "ranvier/problem.h"

namespace ranvier::python {

/// Sets one field of an operator's options. It is found by name once, and then costs one call.
class Field {
 public:
  /// `path` is a name in the options' `fields` list, or one within that: "activation.alpha".
  Field(Operator op, std::string_view path);

  /// `options` must be of the operator's type.
  void set(Options& options, nb::handle value, std::string_view argument) const {
    assign_(reinterpret_cast<std::byte*>(&options) + offset_, value, argument);
  }

 private:
  std::ptrdiff_t offset_ = 0;
  void (*assign_)(void* field, nb::handle value, std::string_view argument) = nullptr;
};

/// Appends the step that adds a residual. The options must have an epilogue.
void add_residual_step(Options& options, const Quantization& of_residual = {});

}  // namespace ranvier::python
