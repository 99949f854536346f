#pragma once

// Python values to option values. Errors name `argument`.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "errors.h"
#include "ranvier/options.h"

namespace ranvier::python {

bool is_sequence(nb::handle value);
/// The text lives as long as `value` does.
std::string_view to_text(nb::handle value, std::string_view argument);

// One overload for each type that an options struct holds.
void assign(bool& field, nb::handle value, std::string_view argument);
void assign(std::int64_t& field, nb::handle value, std::string_view argument);
void assign(float& field, nb::handle value, std::string_view argument);
void assign(double& field, nb::handle value, std::string_view argument);
void assign(std::optional<double>& field, nb::handle value, std::string_view argument);
void assign(std::vector<double>& field, nb::handle value, std::string_view argument);
void assign(std::vector<std::int64_t>& field, nb::handle value, std::string_view argument);
void assign(Dims& field, nb::handle value, std::string_view argument);
void assign(PerAxis& field, nb::handle value, std::string_view argument);
void assign(Padding& field, nb::handle value, std::string_view argument);
void assign(ActivationFn& field, nb::handle value, std::string_view argument);
void assign(Epilogue& field, nb::handle value, std::string_view argument);
/// A name, or a framework's own object for the type.
void assign(DataType& field, nb::handle value, std::string_view argument);
template <NamedEnum Enum>
void assign(Enum& field, nb::handle value, std::string_view argument) {
  field = parse<Enum>(to_text(value, argument), argument);
}

template <class T>
T from_python(nb::handle value, std::string_view argument) {
  T result{};
  assign(result, value, argument);
  return result;
}

}  // namespace ranvier::python
