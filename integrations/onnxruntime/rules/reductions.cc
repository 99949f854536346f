// Operators that fold elements along axes.

#include <algorithm>
#include <limits>

#include "rules.h"
#include "rules/quantization.h"

namespace ranvier::onnx {
namespace {

using Reduction = Value(Emitter& e, Value x, const ReduceOptions& options);

template <Operator Op>
Value plain(Emitter& e, Value x, const ReduceOptions& options) {
  return e.call(Op, options, {x});
}

/// The extreme of no elements is the type's other end. An int32 is clamped on its way out.
template <Operator Op>
Value extreme(Emitter& e, Value x, const ReduceOptions& options) {
  const auto is_empty = [&](Index axis) { return e.size(x, axis) == 0; };
  if (std::ranges::none_of(options.dim.values, is_empty)) return plain<Op>(e, x, options);
  constexpr bool lowest = Op == Operator::amax;
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const Value end = e.type(x) == DataType::boolean
                        ? e.truth(!lowest)
                        : e.cast(e.number(lowest ? -infinity : infinity), e.type(x));
  return e.expand(end, e.shape(plain<Operator::sum>(e, x, options)));
}

template <int Order>
Value norm(Emitter& e, Value x, const ReduceOptions& options) {
  return e.call(Operator::vector_norm, ReduceOptions{options.dim, options.keepdim, Order}, {x});
}

Value sum_of_squares(Emitter& e, Value x, const ReduceOptions& options) {
  return plain<Operator::sum>(e, e.activate(Activation::square, x), options);
}

Value log_sum(Emitter& e, Value x, const ReduceOptions& options) {
  return e.activate(Activation::log, plain<Operator::sum>(e, x, options));
}

Value log_sum_exp(Emitter& e, Value x, const ReduceOptions& options) {
  const Value highest = extreme<Operator::amax>(e, x, {.dim = options.dim, .keepdim = true});
  const Value shift = e.where(e.map(Operator::isinf, {highest}), e.number(0), highest);
  const Value result = log_sum(e, e.activate(Activation::exp, e.sub(x, shift)), options);
  return e.add(result, e.reshape(shift, e.shape(result)));
}

template <Reduction* Reduce>
Emit reduce(Source& source) {
  return [axes = source.numbers(1, "axes"), keep = source.flag("keepdims", true),
          noop = source.flag("noop_with_empty_axes")](Emitter& e) {
    const Value x = e.input(0);
    Dims dims = checked_axes(axes(e), e.rank(x));
    if (dims.empty() && !noop) dims = all_axes(e.rank(x));
    // With no axis, what is done to each element still happens.
    if (dims.empty()) return Reduce(e, e.unsqueeze(x, 0), {.dim = 0});
    return Reduce(e, x, {.dim = PerAxis(dims), .keepdim = keep});
  };
}

template <Operator Op>
Emit position(Source& source) {
  const Index axis = source.integer("axis", 0);
  const ReduceOptions options{.dim = axis, .keepdim = source.flag("keepdims", true)};
  return [=, last = source.flag("select_last_index")](Emitter& e) {
    const Value x = e.input(0);
    if (!last) return e.call(Op, options, {x});
    return e.sub(e.integer(e.size(x, axis) - 1), e.call(Op, options, {e.flip(x, axis)}));
  };
}

Emit running_sum(Source& source) {
  return [exclusive = source.flag("exclusive"), reverse = source.flag("reverse"),
          given = source.numbers(1)](Emitter& e) {
    Value x = e.input(0);
    const int axis = checked_axis(given.single(e), e.rank(x));
    if (reverse) x = e.flip(x, axis);
    if (exclusive && e.size(x, axis) > 0) {
      PadOptions shift{Integers(2 * static_cast<std::size_t>(e.rank(x) - axis - 1))};
      shift.pad.insert(shift.pad.end(), {1, -1});
      x = e.call(Operator::pad, shift, {x});
    }
    x = e.call(Operator::cumsum, DimOptions{axis}, {x});
    return reverse ? e.flip(x, axis) : x;
  };
}

/// Before opset 13, a softmax spans every dimension from its axis on.
constexpr Index opset_of_one_axis = 13;

Emit softmax_along(Operator op, Index given, bool flattens) {
  return [=](Emitter& e) {
    const Value x = e.input(0);
    const Dims shape = e.shape(x);
    const int axis = checked_axis(given, shape.size());
    if (!flattens || axis == shape.size() - 1) return e.call(op, SoftmaxOptions{axis}, {x});
    const Value rows = e.reshape(x, {product(shape, 0, axis), product(shape, axis)});
    return e.reshape(e.call(op, SoftmaxOptions{}, {rows}), shape);
  };
}

template <Operator Op>
Emit softmax(Source& source) {
  const bool flattens = source.version() < opset_of_one_axis;
  return softmax_along(Op, source.integer("axis", flattens ? 1 : -1), flattens);
}

Emit quantized_softmax(Source& source) {
  const bool flattens = source.integer("opset", opset_of_one_axis) < opset_of_one_axis;
  return between_quantizations(
      source, softmax_along(Operator::softmax, source.integer("axis", -1), flattens));
}

using enum Work;
using enum Bytes;

constexpr Rule rules[] = {
    {"ArgMax", any_type, position<Operator::argmax>, as_floats},
    {"ArgMin", any_type, position<Operator::argmin>, as_floats},
    {"CumSum", overflows, running_sum},
    {"LogSoftmax", floats, softmax<Operator::log_softmax>},
    {"ReduceL1", floats, reduce<norm<1>>},
    {"ReduceL2", floats, reduce<norm<2>>},
    {"ReduceLogSum", floats, reduce<log_sum>},
    {"ReduceLogSumExp", floats, reduce<log_sum_exp>},
    {"ReduceMax", any_type, reduce<extreme<Operator::amax>>},
    {"ReduceMean", floats, reduce<plain<Operator::mean>>},
    {"ReduceMin", any_type, reduce<extreme<Operator::amin>>},
    {"ReduceProd", overflows, reduce<plain<Operator::prod>>},
    {"ReduceSum", overflows, reduce<plain<Operator::sum>>},
    {"ReduceSumSquare", floats, reduce<sum_of_squares>},
    {"Softmax", floats, softmax<Operator::softmax>},
    {"com.microsoft.QLinearSoftmax", any_type, quantized_softmax, as_they_are},
};

}  // namespace

Rules reduction_rules() { return rules; }

}  // namespace ranvier::onnx
