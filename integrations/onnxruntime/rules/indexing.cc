// Gathers and scatters.

#include "rules.h"

namespace ranvier::onnx {
namespace {

IndexOptions along(Index axis) { return {.dim = axis, .negative_indices = true}; }

Emit gather(Source& source) {
  const Index axis = source.integer("axis", 0);
  source.takes_narrow(0);
  if (source.rank(1) == 0 && source.input(1).constant) {
    return [=, index = source.numbers(1).fixed[0]](Emitter& e) {
      return e.select(e.input(0), axis, index < 0 ? index + e.size(e.input(0), axis) : index);
    };
  }
  return [=](Emitter& e) { return e.call(Operator::index_select, along(axis), e.inputs()); };
}

Emit gather_elements(Source& source) {
  return [options = along(source.integer("axis", 0))](Emitter& e) {
    return e.call(Operator::gather, options, e.inputs());
  };
}

Emit scatter_elements(Source& source) {
  const Operator op =
      source.choice("reduction", {"none", "add"}) == 0 ? Operator::scatter : Operator::scatter_add;
  source.require(op == Operator::scatter || is_floating(source.input(0).type), "it adds integers");
  return [=, options = along(source.integer("axis", 0))](Emitter& e) {
    return e.call(op, options, e.inputs());
  };
}

/// The data with its indexed dimensions merged, and each tuple of indices as one index into that.
struct Merged {
  Value data;
  Value index;

  explicit Merged(Emitter& e) {
    const Dims shape = e.shape(e.input(0));
    const Index count = e.size(e.input(1), -1);
    if (count < 1 || count > shape.size())
      fail("indices has tuples of ", count, ", but data has the shape ", shape);
    const auto depth = static_cast<int>(count);
    Dims merged{product(shape, 0, depth)};
    for (int axis = depth; axis < shape.size(); ++axis) merged.push_back(shape[axis]);
    data = e.reshape(e.input(0), merged);

    const Value sizes = e.integers({shape.begin(), shape.begin() + depth});
    Integers strides;
    for (int axis = 0; axis < depth; ++axis) strides.push_back(product(shape, axis + 1, depth));
    const auto is_negative = [&](Value x) { return e.map(Operator::lt, {x, e.integer(0)}); };
    const Value tuples = e.where(is_negative(e.input(1)), e.add(e.input(1), sizes), e.input(1));
    // One bad index could land on another element, so it becomes one past the end.
    const Value outside =
        e.map(Operator::logical_or, {is_negative(tuples), e.map(Operator::ge, {tuples, sizes})});
    const ReduceOptions last{.dim = -1};
    index = e.where(e.call(Operator::any, last, {outside}), e.integer(merged[0]),
                    e.call(Operator::sum, last, {e.mul(tuples, e.integers(strides))}));
  }
};

Emit gather_tuples(Source& source) {
  source.require(source.integer("batch_dims", 0) == 0, "it has batch_dims");
  return [](Emitter& e) {
    const Merged merged(e);
    return e.call(Operator::index_select, IndexOptions{}, {merged.data, merged.index});
  };
}

Emit scatter_tuples(Source& source) {
  source.choice("reduction", {"none"});
  return [](Emitter& e) {
    const Merged merged(e);
    Dims slices = e.shape(merged.data);
    slices[0] = product(e.shape(merged.index));
    const Value result =
        e.call(Operator::index_copy, IndexOptions{},
               {merged.data, e.reshape(merged.index, {slices[0]}), e.reshape(e.input(2), slices)});
    return e.reshape(result, e.shape(e.input(0)));
  };
}

using enum Work;
using enum Bytes;

constexpr Rule rules[] = {
    {"Gather", any_type, gather, as_floats},
    {"GatherElements", any_type, gather_elements, as_floats},
    {"GatherND", any_type, gather_tuples, as_floats},
    {"Scatter", any_type, scatter_elements},
    {"ScatterElements", any_type, scatter_elements},
    {"ScatterND", any_type, scatter_tuples},
};

}  // namespace

Rules index_rules() { return rules; }

}  // namespace ranvier::onnx
