#include "values.h"

#include "ranvier/tensor_desc.h"

namespace ranvier::python {
namespace {

/// A copy, since converting an item can run code that changes a list.
nb::tuple items_of(nb::handle value, std::string_view argument) {
  if (!is_sequence(value)) refuse_type(argument, "a tuple or a list", value);
  return nb::tuple(value);
}

template <class Number>
std::vector<Number> one_or_several(nb::handle value, std::string_view argument) {
  if (!is_sequence(value)) return {from_python<Number>(value, argument)};
  std::vector<Number> numbers;
  for (const nb::handle item : nb::tuple(value))
    numbers.push_back(from_python<Number>(item, argument));
  return numbers;
}

Padding named_padding(std::string_view text, std::string_view argument) {
  if (text == "valid") return {};
  if (text == "same") return Padding::same();
  if (text == "same_lower") return Padding::same(PaddingMode::same_lower);
  refuse(argument, "is '" + std::string(text) + "'; the known names are valid, same, same_lower");
}

Step to_step(nb::handle value, std::string_view argument) {
  if (nb::isinstance<Step>(value)) return nb::cast<Step>(value);
  if (is_sequence(value)) {
    const nb::tuple pair(value);
    if (pair.size() != 2 || !nb::isinstance<Quantization>(pair[1]))
      refuse_type("a pair in an epilogue", "a step's name and a Quantization", value);
    return {.kind = from_python<StepKind>(pair[0], argument),
            .quantization = nb::cast<Quantization>(pair[1])};
  }
  if (nb::isinstance<nb::str>(value)) {
    const std::string_view text = to_text(value, argument);
    for (const Step& step : {Step::add(), Step::mul(), Step::accumulate()}) {
      if (text == name(step.kind)) return step;
    }
  }
  return Step::apply(
      from_python<ActivationFn>(value, "an epilogue step other than add, mul or accumulate"));
}

}  // namespace

bool is_sequence(nb::handle value) {
  return nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
}

std::string_view to_text(nb::handle value, std::string_view argument) {
  if (!nb::isinstance<nb::str>(value)) refuse_type(argument, "a string", value);
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (!text) nb::raise_python_error();
  return {text, static_cast<std::size_t>(size)};
}

void assign(bool& field, nb::handle value, std::string_view argument) {
  if (!nb::try_cast(value, field)) refuse_type(argument, "True or False", value);
}

void assign(std::int64_t& field, nb::handle value, std::string_view argument) {
  int overflow = 0;
  field = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow != 0) refuse(argument, "does not fit in 64 bits");
  if (field == -1 && PyErr_Occurred()) {
    PyErr_Clear();
    refuse_type(argument, "an integer", value);
  }
}

void assign(double& field, nb::handle value, std::string_view argument) {
  // An array of one element converts to a float too, but would mean broadcasting to PyTorch.
  const bool is_number = nb::isinstance<nb::float_>(value) || nb::isinstance<nb::int_>(value) ||
                         nb::isinstance(value, nb::module_::import_("numbers").attr("Real"));
  if (!is_number || !nb::try_cast(value, field)) refuse_type(argument, "a number", value);
}

void assign(float& field, nb::handle value, std::string_view argument) {
  field = static_cast<float>(from_python<double>(value, argument));
}

void assign(std::optional<double>& field, nb::handle value, std::string_view argument) {
  field = from_python<double>(value, argument);
}

void assign(std::vector<double>& field, nb::handle value, std::string_view argument) {
  field = one_or_several<double>(value, argument);
}

void assign(std::vector<std::int64_t>& field, nb::handle value, std::string_view argument) {
  field = one_or_several<std::int64_t>(value, argument);
}

void assign(Dims& field, nb::handle value, std::string_view argument) {
  const nb::tuple items = items_of(value, argument);
  if (items.size() > max_rank)
    refuse(argument, "has too many values: " + std::to_string(items.size()));
  field = {};
  for (const nb::handle item : items) field.push_back(from_python<std::int64_t>(item, argument));
}

void assign(PerAxis& field, nb::handle value, std::string_view argument) {
  if (is_sequence(value)) {
    assign(field.values, value, argument);
  } else {
    field = from_python<std::int64_t>(value, argument);
  }
}

void assign(Padding& field, nb::handle value, std::string_view argument) {
  if (nb::isinstance<nb::str>(value)) {
    field = named_padding(to_text(value, argument), argument);
  } else if (is_sequence(value)) {
    field = Padding::asymmetric(PerAxis(), PerAxis());
    for (const nb::handle axis : items_of(value, argument)) {
      const auto sides = from_python<PerAxis>(axis, argument);
      if (is_sequence(axis) && sides.values.size() != 2) {
        refuse(argument, "needs (before, after) for an axis, not " + to_string(sides.values));
      }
      field.before.values.push_back(sides[0]);
      field.after.values.push_back(sides[1]);
    }
  } else {
    field = from_python<std::int64_t>(value, argument);
  }
}

void assign(ActivationFn& field, nb::handle value, std::string_view argument) {
  if (nb::isinstance<nb::str>(value)) {
    const std::string_view text = to_text(value, argument);
    field = text == "relu6" ? ActivationFn(Activation::clip, 0, 6)
                            : ActivationFn(parse<Activation>(text, argument));
  } else if (nb::isinstance<ActivationFn>(value)) {
    field = nb::cast<ActivationFn>(value);
  } else {
    refuse_type(argument, "a name or an Activation", value);
  }
}

void assign(DataType& field, nb::handle value, std::string_view argument) {
  nb::object type_object = nb::borrow(value);
  if (value.is_type()) type_object = nb::module_::import_("numpy").attr("dtype")(value);
  const nb::str text(type_object);
  std::string_view name = to_text(text, argument);
  for (const std::string_view prefix : {"torch.", "paddle."}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  field = parse<DataType>(name, argument);
  if (field == DataType::none) refuse(argument, "must not be 'none'");
}

void assign(Epilogue& field, nb::handle value, std::string_view argument) {
  field.clear();
  for (const nb::handle step : items_of(value, argument)) field.push_back(to_step(step, argument));
}

}  // namespace ranvier::python
