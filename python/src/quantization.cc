#include "quantization.h"

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <variant>

#include "operands.h"
#include "values.h"

namespace ranvier::python {

void set_scale(Arrays& arrays, int position, nb::handle value, std::string_view argument) {
  if (number_type(value) == DataType::none) {
    arrays.set_input(position, value, argument);
    return;
  }
  const auto scale = from_python<float>(value, argument);
  if (!std::isnormal(scale) || scale < 0)
    refuse(argument, "is " + std::string(nb::repr(value).c_str()) +
                         ", but must be a positive normal float32");
  arrays.set_constant(position, DataType::float32, &scale);
}

void set_zero_point(Arrays& arrays, int position, DataType type, nb::handle value,
                    std::string_view argument) {
  if (number_type(value) == DataType::none) {
    arrays.set_input(position, value, argument);
    return;
  }
  const auto zero_point = from_python<std::int64_t>(value, argument);
  // Zero is the same as none, which is less work.
  if (zero_point == 0) return;
  const auto set = [&]<class T>(T element) {
    if (std::cmp_not_equal(element, zero_point))
      refuse(argument,
             "is " + std::to_string(zero_point) + ", which is no " + std::string(name(type)));
    arrays.set_constant(position, data_type_of<T>, &element);
  };
  // The operator refuses values of any other type.
  if (type == DataType::int8) set(static_cast<std::int8_t>(zero_point));
  if (type == DataType::uint8) set(static_cast<std::uint8_t>(zero_point));
  if (type == DataType::int32) set(static_cast<std::int32_t>(zero_point));
}

void quantize_output(Options& options, nb::handle quantization, std::string_view argument) {
  if (!nb::isinstance<Quantization>(quantization))
    refuse_type(argument, "a Quantization", quantization);
  std::visit(
      [&](auto& typed) {
        if constexpr (requires {
                        typed.epilogue;
                        typed.activation;
                      }) {
          if (typed.activation.kind != Activation::none)
            typed.epilogue.push_back(Step::apply(std::exchange(typed.activation, {})));
          typed.epilogue.push_back(Step::quantize(nb::cast<Quantization>(quantization)));
        }
      },
      options);
}

}  // namespace ranvier::python
