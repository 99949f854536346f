#include "emitter.h"

#include <algorithm>

namespace ranvier::onnx {

int checked_axis(Index axis, int rank) {
  if (axis < -rank || axis >= rank)
    fail("axis is ", axis, ", but the tensor has ", rank, " dimensions");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims checked_axes(const Integers& axes, int rank) {
  Dims dims;
  for (const Index axis : axes) {
    const int dim = checked_axis(axis, rank);
    if (std::ranges::count(dims, dim) == 0) dims.push_back(dim);
  }
  return dims;
}

Dims all_axes(int rank) {
  Dims axes;
  for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Index product(const Dims& shape, int first, int end) {
  Index count = 1;
  for (int dim = first; dim < std::min(end, shape.size()); ++dim) count *= shape[dim];
  return count;
}

Value Emitter::scaled(Value value, float factor) {
  return factor == 1 ? value : mul(value, number(factor));
}

Value Emitter::plus(Value value, Value addend) {
  return is_given(addend) ? add(value, addend) : value;
}

Value Emitter::activate(ActivationFn function, Value value) {
  if (function.kind == Activation::none) return value;
  return call(Operator::elementwise, ElementwiseOptions{.activation = function}, {value});
}

Value Emitter::cast(Value value, DataType to) {
  return type(value) == to ? value : call(Operator::cast, CastOptions{to}, {value});
}

Value Emitter::widened(Value value) {
  const DataType given = type(value);
  const bool narrow = given == DataType::float16 || given == DataType::bfloat16;
  return narrow ? cast(value, DataType::float32) : value;
}

Value Emitter::wrapped_to_int32(Value value) {
  const Value half = integer(Index{1} << 31);
  return sub(map(Operator::remainder, {add(value, half), integer(Index{1} << 32)}), half);
}

Value Emitter::multiply(Operator op, Options options, Value x, Value weights, Value bias) {
  std::visit(
      [&](auto& each) {
        if constexpr (requires { each.precision; }) each.precision = precision_;
      },
      options);
  return widened(call(op, options, {cast(x, type(weights)), weights, bias}));
}

Value Emitter::scalar(DataType kind, float value) {
  return kind == DataType::float32 ? number(value)
         : kind == DataType::int64 ? integer(static_cast<Index>(value))
                                   : truth(value != 0);
}

Value Emitter::integers(std::span<const Index> values) {
  return table({values.data(), {std::ssize(values)}});
}

Value Emitter::unsqueeze(Value value, Index axis) {
  Dims sizes = shape(value);
  sizes.push_back(1);
  std::rotate(sizes.begin() + checked_axis(axis, sizes.size()), sizes.end() - 1, sizes.end());
  return reshape(value, sizes);
}

Value Emitter::select(Value value, Index axis, Index index) {
  Dims sizes = shape(value);
  Index* const dropped = sizes.begin() + checked_axis(axis, sizes.size());
  std::rotate(dropped, dropped + 1, sizes.end());
  sizes.pop_back();
  return reshape(slice(value, axis, index, 1), sizes);
}

Value Emitter::flip(Value value, Index axis) {
  const Index count = size(value, axis);
  return slice(value, axis, count - 1, count, -1);
}

Value Emitter::split_heads(Value value, Index heads) {
  const Dims sizes = shape(value);
  if (sizes.size() != 3 || heads < 1 || sizes[2] % heads != 0)
    fail("an input of the shape ", sizes, " cannot be split into ", heads, " heads");
  return reshape(value, {sizes[0], sizes[1], heads, sizes[2] / heads});
}

template <class T>
std::vector<T> elements_of(const ConstView& view) {
  const auto convert = [&](const auto* first) {
    return std::vector<T>(first, first + view.desc.element_count());
  };
  const auto widen = [&](const auto* first) {
    std::vector<T> values;
    for (const auto each : std::span(first, static_cast<std::size_t>(view.desc.element_count())))
      values.push_back(static_cast<T>(each.to_float()));
    return values;
  };
  switch (view.desc.type()) {
    case DataType::float16: return widen(static_cast<const Float16*>(view.data));
    case DataType::bfloat16: return widen(static_cast<const BFloat16*>(view.data));
    case DataType::float32: return convert(static_cast<const float*>(view.data));
    case DataType::int64: return convert(static_cast<const Index*>(view.data));
    case DataType::int8: return convert(static_cast<const std::int8_t*>(view.data));
    default: return convert(static_cast<const std::uint8_t*>(view.data));
  }
}

template <class T>
std::vector<T> Numbers<T>::operator()(Emitter& emitter) const {
  if (input == absent) return fixed;
  const std::optional<Tensor> tensor = emitter.evaluate(emitter.input(input));
  if (!tensor) fail("input ", input, " decides a size, but is not known before the run");
  return elements_of<T>(*tensor);
}

template <class T>
T Numbers<T>::single(Emitter& emitter, T fallback) const {
  const std::vector<T> values = (*this)(emitter);
  if (values.size() > 1) fail("an input that must have one value has ", values.size());
  return values.empty() ? fallback : values[0];
}

template Integers elements_of(const ConstView&);
template Floats elements_of(const ConstView&);
template struct Numbers<Index>;
template struct Numbers<float>;

}  // namespace ranvier::onnx
