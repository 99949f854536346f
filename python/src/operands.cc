#include "operands.h"

#include <cmath>
#include <cstdint>
#include <variant>

#include "values.h"

namespace ranvier::python {
namespace {

void set_number(Call& call, int position, DataType type, nb::handle value,
                std::string_view argument) {
  const auto set = [&]<class T>(T number) {
    call.arrays.set_constant(position, data_type_of<T>, &number);
  };
  if (type == DataType::boolean) {
    set(from_python<double>(value, argument) != 0);
  } else if (type == DataType::int64) {
    set(from_python<std::int64_t>(value, argument));
  } else {
    set(from_python<float>(value, argument));
  }
}

bool holds_floats(const Call& call) {
  const DataType type = call.arrays.inputs().front().desc.type();
  return type == DataType::float32 || type == DataType::bfloat16 || type == DataType::float16;
}

bool is_on_gpu(nb::handle value) {
  const nb::object locate = nb::getattr(value, "__dlpack_device__", nb::none());
  if (locate.is_none()) return false;
  const auto type = from_python<std::int64_t>(locate()[0], "a device's type");
  return type == kDLCUDA || type == kDLCUDAManaged;
}

/// Reading the value would wait for the GPU, so it stays there.
void set_fill_array(Call& call, nb::handle value, std::string_view argument) {
  call.arrays.set_input(1, value, argument);
  const TensorDesc& input = call.arrays.inputs().back().desc;
  const TensorDesc& fill = call.arrays.inputs()[1].desc;
  const bool is_float = input.type() != DataType::int64 && input.type() != DataType::boolean;
  if (fill.type() != input.type() && (!is_float || input.rank() == 0)) {
    refuse(argument,
           "is on a GPU, so it must have the type of input, " + std::string(name(input.type())),
           Error::Kind::type);
  }
}

void become_binary(Call& call, Operator op, nb::handle other, std::string_view argument) {
  call.op = op;
  call.options = MapOptions{};
  bind_array_or_number(call, 1, other, argument);
}

/// The clip that a call is so far.
ActivationFn& clip_of(Call& call) {
  ActivationFn& function = std::get<ElementwiseOptions>(call.options).activation;
  if (function.kind == Activation::none) function = Activation::clip;
  return function;
}

}  // namespace

DataType number_type(nb::handle value) {
  if (nb::isinstance<nb::float_>(value)) return DataType::float32;
  if (nb::isinstance<nb::bool_>(value)) return DataType::boolean;
  if (nb::isinstance<nb::int_>(value)) return DataType::int64;
  // Arrays have a length, which spares them the slow questions below.
  if (PyType_GetSlot(Py_TYPE(value.ptr()), Py_mp_length) != nullptr) return DataType::none;
  const nb::module_ numbers = nb::module_::import_("numbers");
  if (nb::isinstance(value, numbers.attr("Integral"))) return DataType::int64;
  return nb::isinstance(value, numbers.attr("Real")) ? DataType::float32 : DataType::none;
}

void bind_array_or_number(Call& call, int position, nb::handle value, std::string_view argument) {
  if (const DataType type = number_type(value); type != DataType::none) {
    set_number(call, position, type, value, argument);
  } else {
    call.arrays.set_input_or_scalar(position, value, argument);
  }
}

void bind_fill_value(Call& call, nb::handle value, std::string_view argument) {
  nb::object number = nb::borrow(value);
  if (nb::getattr(value, "ndim", nb::none()).equal(nb::int_(0))) {
    if (is_on_gpu(value)) {
      set_fill_array(call, value, argument);
      return;
    }
    number = value.attr("item")();
  }
  const DataType type = call.arrays.inputs().back().desc.type();
  if (type == DataType::int64 && number_type(number) == DataType::float32) {
    if (!std::isfinite(from_python<double>(number, argument)))
      refuse_type(argument, "finite to fill integers", number);
    number = nb::int_(number);
  }
  set_number(call, 1, type, number, argument);
}

void bind_exponent(Call& call, nb::handle value, std::string_view argument) {
  const DataType type = number_type(value);
  if (type != DataType::none && holds_floats(call)) {
    call.op = Operator::elementwise;
    call.options =
        ElementwiseOptions{.activation = {Activation::pow, from_python<float>(value, argument)}};
    return;
  }
  if (type == DataType::int64 && from_python<std::int64_t>(value, argument) < 0)
    refuse(argument, "is negative, but input holds integers");
  bind_array_or_number(call, 1, value, argument);
}

void bind_lower_bound(Call& call, nb::handle value, std::string_view argument) {
  if (number_type(value) != DataType::none && holds_floats(call)) {
    clip_of(call).alpha = from_python<float>(value, argument);
  } else {
    become_binary(call, Operator::maximum, value, argument);
  }
}

void bind_upper_bound(Call& call, nb::handle value, std::string_view argument) {
  const auto* options = std::get_if<ElementwiseOptions>(&call.options);
  if (options != nullptr && number_type(value) != DataType::none && holds_floats(call)) {
    clip_of(call).beta = from_python<float>(value, argument);
    return;
  }
  const bool has_lower_bound = options == nullptr || options->activation.kind != Activation::none;
  if (has_lower_bound) call.arrays.restart_from(call.run());
  become_binary(call, Operator::minimum, value, argument);
}

}  // namespace ranvier::python
