// The ways into and out of 8 bits, and the quantized forms of products and elementwise operators.

#include "rules/quantization.h"

#include <algorithm>

#include "rules.h"

namespace ranvier::onnx {

Value dequantized(Emitter& e, int first, Index axis) {
  Value values = e.input(first);
  const Value scale = e.input(first + 1);
  const Value zero_point = e.input(first + 2);
  const auto is_flat = [&](Value each) {
    return !is_given(each) || e.rank(each) == 1 || product(e.shape(each)) == 1;
  };
  if (e.type(values) != DataType::int64 && is_flat(scale) && is_flat(zero_point))
    return e.call(Operator::dequantize, QuantizeOptions{axis}, {values, scale, zero_point});
  const auto along_axis = [&](Value each) {
    if (product(e.shape(each)) == 1) return e.reshape(each, {});
    if (e.rank(each) > 1) return each;
    Dims shape = Dims::filled(e.rank(values) - checked_axis(axis, e.rank(values)), 1);
    shape[0] = -1;
    return e.reshape(each, shape);
  };
  values = e.cast(values, DataType::int64);
  if (is_given(zero_point)) values = e.sub(values, along_axis(e.cast(zero_point, DataType::int64)));
  return e.mul(e.cast(values, DataType::float32), along_axis(scale));
}

Value quantized(Emitter& e, Value value, int scale, DataType type, Index axis) {
  return e.call(Operator::quantize, QuantizeOptions{axis, type},
                {value, e.input(scale), e.input(scale + 1)});
}

Value integer_bias(Emitter& e, int bias, int input_scale, int weight_scale) {
  if (!is_given(e.input(bias))) return {};
  return e.mul(e.cast(e.input(bias), DataType::float32),
               e.mul(e.input(input_scale), e.input(weight_scale)));
}

Emit between_quantizations(const Source& source, Emit emit) {
  return [emit = std::move(emit), type = held_as(source.output(0).type)](Emitter& e) {
    const Value input = dequantized(e, 0);
    Emitter inner = e.with_inputs({&input, 1});
    return quantized(e, emit(inner).values[0], 3, type);
  };
}

namespace {

Index read_axis(Source& source) {
  source.require(source.integer("block_size", 0) == 0, "it has a scale for each block");
  source.ignore({"output_dtype", "saturate"});  // The latter is for 8-bit floats.
  return source.integer("axis", 1);
}

Emit quantize(Source& source) {
  source.require(source.integer("precision", 0) <= 1, "it divides in another type than float32");
  source.require(is_8_bit(source.output(0).type), "its output does not have 8 bits");
  return [axis = read_axis(source), type = held_as(source.output(0).type)](Emitter& e) {
    return quantized(e, e.cast(e.input(0), DataType::float32), 1, type, axis);
  };
}

Emit dequantize(Source& source) {
  return [axis = read_axis(source)](Emitter& e) { return dequantized(e, 0, axis); };
}

std::vector<Value> quantized_dynamically(Emitter& e) {
  return e.call_all(Operator::quantize_dynamic, DynamicQuantizeOptions{}, {e.input(0)});
}

Emit quantize_dynamically(Source& /*source*/) { return quantized_dynamically; }

Emit matmul(Source& source) {
  return [type = held_as(source.output(0).type)](Emitter& e) {
    const Value y =
        e.multiply(Operator::matmul, MatmulOptions{}, dequantized(e, 0, -2), dequantized(e, 3, -1));
    return quantized(e, y, 6, type);
  };
}

Emit gemm(Source& source) {
  const MatmulOptions options{.transpose_a = source.flag("transA"),
                              .transpose_b = source.flag("transB")};
  return [=, alpha = source.real("alpha", 1), type = held_as(source.output(0).type)](Emitter& e) {
    if (e.rank(e.input(0)) != 2 || e.rank(e.input(3)) != 2)
      fail("A has the shape ", e.shape(e.input(0)), " and B ", e.shape(e.input(3)),
           ", but both must be matrices");
    const Value y = e.scaled(
        e.multiply(Operator::matmul, options, dequantized(e, 0),
                   dequantized(e, 3, options.transpose_b ? 0 : 1), integer_bias(e, 6, 1, 4)),
        alpha);
    return type == DataType::float32 ? y : quantized(e, y, 7, type);
  };
}

void require_flat_zero_points(const Source& source, List<int> inputs) {
  for (const int input : inputs) {
    source.require(!source.has_input(input) || source.rank(input).value_or(2) <= 1, "its input ",
                   input, " may have more than one dimension");
  }
}

/// The exact sums as int64. Those that could leave int32 are taken in parts.
Value integer_sums(Emitter& e, Value a, Value a_zero, Value b, Value b_zero) {
  const Index depth = e.size(a, -1);
  const Index b_axis = std::max(e.rank(b) - 2, 0);
  if (e.size(b, b_axis) != depth)
    fail("A has the shape ", e.shape(a), " and B ", e.shape(b), ", which cannot be multiplied");
  if (is_given(a_zero) && product(e.shape(a_zero)) != 1) {
    Dims rows = e.shape(a);
    rows.back() = 1;
    a_zero = e.expand(e.unsqueeze(a_zero, 1), rows);
  }
  Value total;
  for (Index first = 0; first == 0 || first < depth; first += max_integer_depth) {
    const Index count = std::min(depth - first, max_integer_depth);
    const Value sums = e.call(Operator::quantized_matmul, MatmulOptions{},
                              {e.slice(a, -1, first, count),
                               e.slice(b, b_axis, first, count),
                               {},
                               {},
                               a_zero,
                               {},
                               b_zero});
    total = e.plus(e.cast(sums, DataType::int64), total);
  }
  return total;
}

Emit integer_matmul(Source& source) {
  require_flat_zero_points(source, {2, 3});
  return [](Emitter& e) {
    const Value sums = integer_sums(e, e.input(0), e.input(2), e.input(1), e.input(3));
    return e.size(e.input(0), -1) > max_integer_depth ? e.wrapped_to_int32(sums) : sums;
  };
}

Value scaled_sums(Emitter& e, Value sums, Value a_scale, Value b_scale, Value bias) {
  return e.plus(e.mul(e.cast(sums, DataType::float32), e.mul(a_scale, b_scale)), bias);
}

Emit scaled_matmul(Source& source) {
  require_flat_zero_points(source, {4, 5});
  return [](Emitter& e) {
    return scaled_sums(e, integer_sums(e, e.input(0), e.input(4), e.input(1), e.input(5)),
                       e.input(2), e.input(3), e.input(6));
  };
}

Emit dynamic_matmul(Source& source) {
  require_flat_zero_points(source, {3});
  return [](Emitter& e) {
    const std::vector<Value> a = quantized_dynamically(e);
    return scaled_sums(e, integer_sums(e, a[0], a[2], e.input(1), e.input(3)), a[1], e.input(2),
                       e.input(4));
  };
}

template <Operator Op>
Emit binary(Source& source) {
  return [type = held_as(source.output(0).type)](Emitter& e) {
    return quantized(e, e.map(Op, {dequantized(e, 0), dequantized(e, 3)}), 6, type);
  };
}

Emit applying(const Source& source, ActivationFn function) {
  return between_quantizations(source,
                               [=](Emitter& e) { return e.activate(function, e.input(0)); });
}

Emit sigmoid(Source& source) { return applying(source, Activation::sigmoid); }

Emit leaky_relu(Source& source) {
  return applying(source, {Activation::leaky_relu, source.real("alpha", 0.01F)});
}

Emit where(Source& source) {
  return [type = held_as(source.output(0).type)](Emitter& e) {
    return quantized(e, e.where(e.input(0), dequantized(e, 1), dequantized(e, 4)), 7, type);
  };
}

Emit concat(Source& source) {
  return [axis = source.integer("axis", 0), type = held_as(source.output(0).type)](Emitter& e) {
    std::vector<Value> parts;
    for (int first = 2; first < std::ssize(e.inputs()); first += 3)
      parts.push_back(dequantized(e, first));
    return quantized(e, e.cat(parts, axis), 0, type);
  };
}

using enum Work;
using enum Bytes;

constexpr Rule rules[] = {
    {"DequantizeLinear", any_type, dequantize, as_they_are},
    {"DynamicQuantizeLinear", floats, quantize_dynamically, as_they_are},
    {"MatMulInteger", multiplies, integer_matmul, as_they_are},
    {"QLinearMatMul", multiplies, matmul, as_they_are},
    {"QuantizeLinear", any_type, quantize, as_they_are},
    {"com.microsoft.DequantizeLinear", any_type, dequantize, as_they_are},
    {"com.microsoft.DynamicQuantizeMatMul", multiplies, dynamic_matmul, as_they_are},
    {"com.microsoft.MatMulIntegerToFloat", multiplies, scaled_matmul, as_they_are},
    {"com.microsoft.QGemm", multiplies, gemm, as_they_are},
    {"com.microsoft.QLinearAdd", any_type, binary<Operator::add>, as_they_are},
    {"com.microsoft.QLinearConcat", any_type, concat, as_they_are},
    {"com.microsoft.QLinearLeakyRelu", any_type, leaky_relu, as_they_are},
    {"com.microsoft.QLinearMul", any_type, binary<Operator::mul>, as_they_are},
    {"com.microsoft.QLinearSigmoid", any_type, sigmoid, as_they_are},
    {"com.microsoft.QLinearWhere", any_type, where, as_they_are},
    {"com.microsoft.QuantizeLinear", any_type, quantize, as_they_are},
};

}  // namespace

Rules quantization_rules() { return rules; }

}  // namespace ranvier::onnx
