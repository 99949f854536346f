#include "support/script.h"

#include "core/layout.h"

namespace ranvier::test {
namespace {

Tensor row_major_copy(const ConstView& values) {
  return test::row_major_copy(values, values.desc.type());
}

}  // namespace

Tensor row_major_copy(const ConstView& values, DataType type) {
  return reorder(values, TensorDesc(type, values.desc.shape()));
}

int Script::record(Node node) {
  if (node.compute) {
    std::vector<ConstView> operands(node.inputs.size());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (node.inputs[i] != absent) operands[i] = nodes_[node.inputs[i]].value;
    }
    node.value = node.compute(operands, false);
  }
  nodes_.push_back(std::move(node));
  return last();
}

int Script::input(const Array& values) {
  inputs_.push_back(values);
  return record({{}, row_major_copy(values), {}});
}

int Script::constant(const ConstView& values) {
  return record(
      {{}, row_major_copy(values), [kept = Constant(values)](GraphBuilder& builder, auto) {
         return builder.constant(kept);
       }});
}

int Script::number(float value, DataType type) {
  const Tensor converted = row_major_copy({&value, Dims()}, type);
  return constant(converted);
}

int Script::call(Operator op, const Options& options, const std::vector<int>& inputs) {
  return record({inputs,
                 {},
                 [=](GraphBuilder& builder, List<Value> operands) {
                   return builder.call(op, options, operands);
                 },
                 [=](List<ConstView> operands, bool widened) {
                   const std::vector<Tensor> results =
                       run(op, widened && op == Operator::cast ? CastOptions{} : options, operands);
                   return row_major_copy(results[0]);
                 },
                 op == Operator::quantize});
}

int Script::apply(ActivationFn function, int x) {
  return call(Operator::elementwise, ElementwiseOptions{.activation = function}, {x});
}

int Script::convert(Operator op, int x, const Quantization& by) {
  return call(op, QuantizeOptions{},
              {x, number(by.scale), number(static_cast<float>(by.zero_point), by.dtype)});
}

int Script::rounded(int x, const Quantization& by) {
  return convert(Operator::dequantize, convert(Operator::quantize, x, by), by);
}

int Script::dequantized_weights(Random& random, const Dims& shape, int dim, float scale) {
  Tensor scales(Dims{shape[dim]});
  for (int index = 0; float& each : scales.values())
    each = scale * (1 + 0.03F * static_cast<float>(++index % 32));
  return call(Operator::dequantize, QuantizeOptions{dim},
              {constant(random.array({DataType::int8, shape})), constant(scales),
               constant(random.array({DataType::int8, {shape[dim]}}))});
}

int Script::view(int x, const Dims& shape, const Dims& strides, Index offset,
                 const std::function<Value(GraphBuilder&, Value)>& make) {
  return record(
      {{x},
       {},
       [=](GraphBuilder& builder, List<Value> operands) { return make(builder, operands[0]); },
       [=](List<ConstView> operands, bool) {
         const DataType type = operands[0].desc.type();
         const auto* const data = static_cast<const std::byte*>(operands[0].data);
         return row_major_copy({data + offset * size_of(type), TensorDesc(type, shape, strides)});
       }});
}

int Script::reshape(int x, const Dims& shape) {
  return view(x, shape, TensorDesc(type(x), shape).strides(), 0,
              [=](GraphBuilder& builder, Value value) { return builder.reshape(value, shape); });
}

int Script::permute(int x, const Dims& order) {
  return view(x, select(shape(x), order), select(nodes_[x].value.desc().strides(), order), 0,
              [=](GraphBuilder& builder, Value value) { return builder.permute(value, order); });
}

int Script::slice(int x, int dim, Index start, Index count, Index step) {
  Dims sizes = shape(x);
  Dims strides = nodes_[x].value.desc().strides();
  const Index offset = product(sizes) == 0 ? 0 : start * strides[dim];
  sizes[dim] = count;
  strides[dim] *= step;
  return view(x, sizes, strides, offset, [=](GraphBuilder& builder, Value value) {
    return builder.slice(value, dim, start, count, step);
  });
}

int Script::expand(int x, const Dims& shape) {
  return view(x, shape, Layout::broadcast(nodes_[x].value.desc(), shape.size()).strides, 0,
              [=](GraphBuilder& builder, Value value) { return builder.expand(value, shape); });
}

std::vector<double> Script::values(int x) const {
  const Tensor floats = row_major_copy(nodes_[x].value, DataType::float32);
  return {floats.values().begin(), floats.values().end()};
}

Graph Script::graph(const std::vector<int>& outputs) const {
  return Graph([this, outputs](GraphBuilder& builder, std::span<const Value> inputs) {
    std::vector<Value> made;
    const auto values_of = [&](const std::vector<int>& numbers) {
      std::vector<Value> values(numbers.size());
      for (std::size_t i = 0; i < numbers.size(); ++i) {
        if (numbers[i] != absent) values[i] = made[numbers[i]];
      }
      return values;
    };
    made.reserve(nodes_.size());
    for (std::size_t next_input = 0; const Node& node : nodes_)
      made.push_back(node.make ? node.make(builder, values_of(node.inputs)) : inputs[next_input++]);
    return values_of(outputs);
  });
}

}  // namespace ranvier::test
