// The norms of the standard domain.

#include "rules.h"

namespace ranvier::onnx {
namespace {

double epsilon_of(Source& source) {
  const float epsilon = source.real("epsilon", 1e-5F);
  source.require(epsilon >= 0, "its epsilon is ", epsilon);
  source.ignore({"stash_type"});  // The statistics have float32's precision or more.
  return epsilon;
}

Emit batch_norm(Source& source) {
  source.ignore({"momentum"});
  source.require(!source.flag("training_mode") && source.output_count() == 1, "it is training");
  source.require(source.flag("spatial", true), "it is not spatial");
  return [options = BatchNormOptions{.eps = epsilon_of(source)}](Emitter& e) {
    const Value x = e.rank(e.input(0)) == 1 ? e.unsqueeze(e.input(0), 1) : e.input(0);
    const Value y =
        e.call(Operator::batch_norm, options, {x, e.input(3), e.input(4), e.input(1), e.input(2)});
    return e.reshape(y, e.shape(e.input(0)));
  };
}

Emit instance_norm(Source& source) {
  return [epsilon = epsilon_of(source)](Emitter& e) {
    const Index channels = std::max<Index>(e.size(e.input(0), 1), 1);
    return e.call(Operator::group_norm, GroupNormOptions{channels, epsilon}, e.inputs());
  };
}

Emit group_norm(Source& source) {
  source.require(source.version() >= 21, "its scale is for each group");
  const GroupNormOptions options{source.integer("num_groups", 1), epsilon_of(source)};
  return [=](Emitter& e) { return e.call(Operator::group_norm, options, e.inputs()); };
}

template <Operator Op>
Emit layer_norm(Source& source) {
  source.no_outputs_from(1);
  return [axis = source.integer("axis", -1), epsilon = epsilon_of(source)](Emitter& e) {
    const Dims shape = e.shape(e.input(0));
    const Dims spanned(shape.begin() + checked_axis(axis, shape.size()), shape.end());
    const LayerNormOptions options{PerAxis(spanned), epsilon};
    const auto fits = [&](Value parameter) {
      return !is_given(parameter) || e.shape(parameter) == spanned;
    };
    if (fits(e.input(1)) && fits(e.input(2))) return e.call(Op, options, e.inputs());
    return e.plus(e.mul(e.call(Op, options, {e.input(0)}), e.input(1)), e.input(2));
  };
}

Emit local_response_norm(Source& source) {
  const LocalResponseNormOptions options{.size = source.integer("size", 0),
                                         .alpha = source.real("alpha", 1e-4F),
                                         .beta = source.real("beta", 0.75F),
                                         .k = source.real("bias", 1)};
  // ONNX puts the odd channel of an even window on the other side than Ranvier does.
  source.require(options.size % 2 == 1, "its size is ", options.size);
  return [=](Emitter& e) { return e.call(Operator::local_response_norm, options, e.inputs()); };
}

Emit unit_length(Source& source) {
  const ReduceOptions options{.dim = source.integer("axis", -1),
                              .keepdim = true,
                              .ord = static_cast<double>(source.integer("p", 2))};
  source.require(options.ord == 1 || options.ord == 2, "its p is ", options.ord);
  return [=](Emitter& e) {
    const Value length = e.call(Operator::vector_norm, options, {e.input(0)});
    const Value divisor = e.where(e.map(Operator::eq, {length, e.number(0)}), e.number(1), length);
    return e.map(Operator::div, {e.input(0), divisor});
  };
}

using enum Work;

constexpr Rule rules[] = {
    {"BatchNormalization", floats, batch_norm},
    {"GroupNormalization", floats, group_norm},
    {"InstanceNormalization", floats, instance_norm},
    {"LRN", floats, local_response_norm},
    {"LayerNormalization", floats, layer_norm<Operator::layer_norm>},
    {"LpNormalization", floats, unit_length},
    {"RMSNormalization", floats, layer_norm<Operator::rms_norm>},
    {"SimplifiedLayerNormalization", floats, layer_norm<Operator::rms_norm>},
};

}  // namespace

Rules norm_rules() { return rules; }

}  // namespace ranvier::onnx
