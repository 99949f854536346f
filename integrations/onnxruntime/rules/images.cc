// Convolutions and pools.

#include <algorithm>

#include "rules.h"
#include "rules/fused_activation.h"
#include "rules/quantization.h"

namespace ranvier::onnx {
namespace {

/// The operators for 1, 2 and 3 spatial axes follow each other.
Operator for_axes(Operator one_axis, int axes) {
  return static_cast<Operator>(static_cast<int>(one_axis) + axes - 1);
}

/// The attributes that every sliding window has.
struct Window {
  int axes;
  PerAxis stride;
  PerAxis dilation;
  Padding padding;

  Window(Source& source, int axis_count)
      : axes(axis_count),
        stride(read(source, "strides", 1)),
        dilation(read(source, "dilations", 1)) {
    const int mode = source.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
    const Integers pads = source.integers("pads");
    if (mode >= 2) padding = Padding::same(mode == 2 ? PaddingMode::same : PaddingMode::same_lower);
    if (mode > 0 || pads.empty()) return;
    source.require(std::ssize(pads) == 2 * Index{axes} && std::ranges::min(pads) >= 0,
                   "its pads are ", pads);
    padding = Padding::asymmetric(PerAxis(Dims(pads.begin(), pads.begin() + axes)),
                                  PerAxis(Dims(pads.begin() + axes, pads.end())));
  }

  PerAxis read(Source& source, std::string_view name, Index least) const {
    source.require(axes >= 1 && axes <= 3, "it does not have 1, 2 or 3 spatial axes");
    const Integers values = source.integers(name);
    if (values.empty()) return least;
    source.require(std::ssize(values) == axes && std::ranges::min(values) >= least &&
                       std::ranges::max(values) <= INT32_MAX,
                   "its ", name, " are ", values);
    return PerAxis(Dims(values.begin(), values.end()));
  }

  /// Ranvier would take an input with one dimension less as having no batch.
  Value checked_input(Emitter& e) const {
    const Dims shape = e.shape(e.input(0));
    if (shape.size() != axes + 2)
      fail("the input has the shape ", shape, ", but needs ", axes + 2, " dimensions");
    return e.input(0);
  }
};

Window convolution_window(Source& source, int weights = 1) {
  const auto listed = static_cast<int>(source.integers("kernel_shape").size());
  return {source, source.rank(weights).value_or(source.rank(0).value_or(listed + 2)) - 2};
}

ConvOptions convolution_options(Source& source, const Window& window) {
  return {.stride = window.stride,
          .padding = window.padding,
          .dilation = window.dilation,
          .groups = source.integer("group", 1)};
}

Emit convolution(Source& source) {
  const Window window = convolution_window(source);
  const Operator op = for_axes(Operator::conv1d, window.axes);
  const ConvOptions options = convolution_options(source, window);
  source.has_weights_for(op, options);
  const ActivationFn activation =
      fused_activation(source, source.attribute<Floats>("activation_params").value_or(Floats()));
  return [=](Emitter& e) {
    const Value y = e.multiply(op, options, window.checked_input(e), e.input(1), e.input(2));
    return e.activate(activation, e.plus(y, e.input(3)));
  };
}

Emit quantized_convolution(Source& source) {
  const Window window = convolution_window(source, 3);
  return [=, options = convolution_options(source, window),
          type = held_as(source.output(0).type)](Emitter& e) {
    window.checked_input(e);
    const Value y = e.multiply(for_axes(Operator::conv1d, window.axes), options, dequantized(e, 0),
                               dequantized(e, 3, 0), integer_bias(e, 8, 1, 4));
    return quantized(e, y, 6, type);
  };
}

Emit integer_convolution(Source& source) {
  const Window window = convolution_window(source);
  double depth = 1;
  for (int axis = 1; axis < window.axes + 2; ++axis) {
    const Index size = source.size(1, axis);
    depth *= static_cast<double>(size == unknown_size ? INT32_MAX : size);
  }
  source.require(depth <= max_integer_depth, "its sums might not fit int32");
  return [=, options = convolution_options(source, window)](Emitter& e) {
    const Value sums =
        e.call(for_axes(Operator::quantized_conv1d, window.axes), options,
               {window.checked_input(e), e.input(1), {}, {}, e.input(2), {}, e.input(3)});
    return e.cast(sums, DataType::int64);
  };
}

Emit transposed_convolution(Source& source) {
  const Window window = convolution_window(source);
  const Operator op = for_axes(Operator::conv_transpose1d, window.axes);
  const ConvTransposeOptions options{.stride = window.stride,
                                     .padding = window.padding,
                                     .output_padding = window.read(source, "output_padding", 0),
                                     .groups = source.integer("group", 1),
                                     .dilation = window.dilation};
  for (int axis = 0; axis < window.axes; ++axis)
    source.require(options.output_padding[axis] < options.stride[axis],
                   "its output_padding is not below its strides");
  const Integers sizes = source.integers("output_shape");
  source.require(sizes.empty() || std::ssize(sizes) == window.axes, "its output_shape is ", sizes);
  source.has_weights_for(op, options);
  return [=](Emitter& e) {
    const Value x = window.checked_input(e);
    ConvTransposeOptions sized = options;
    if (!sizes.empty() || window.padding.mode != PaddingMode::given) {
      sized.padding = Padding::asymmetric({}, {});
      sized.output_padding = {};
      for (int axis = 0; axis < window.axes; ++axis) {
        const Index inputs = e.size(x, axis + 2);
        const Index full = (inputs - 1) * window.stride[axis] + options.output_padding[axis] +
                           (e.size(e.input(1), axis + 2) - 1) * window.dilation[axis] + 1;
        const Index wanted =
            sizes.empty() ? std::min(full, inputs * window.stride[axis]) : sizes[axis];
        const Index cut = std::max<Index>(full - wanted, 0);
        const Index before = window.padding.mode == PaddingMode::same ? cut / 2 : cut - cut / 2;
        sized.padding.before.values.push_back(before);
        sized.padding.after.values.push_back(cut - before);
        sized.output_padding.values.push_back(options.output_padding[axis] + wanted + cut - full);
      }
    }
    return e.multiply(op, sized, x, e.input(1), e.input(2));
  };
}

template <Operator OneAxis>
Emit pool(Source& source) {
  source.no_outputs_from(1);
  source.ignore({"storage_order"});  // Of the indices.
  const Window window(source, static_cast<int>(source.integers("kernel_shape").size()));
  const PoolOptions options{.kernel_size = window.read(source, "kernel_shape", 1),
                            .stride = window.stride,
                            .padding = window.padding,
                            .dilation = window.dilation,
                            .ceil_mode = source.flag("ceil_mode"),
                            .count_include_pad = source.flag("count_include_pad")};
  for (int axis = 0; axis < window.axes; ++axis) {
    const Index span = (options.kernel_size[axis] - 1) * options.dilation[axis] + 1;
    const auto [less, more] =
        std::minmax({window.padding.before[axis], window.padding.after[axis]});
    source.require(more < span && less + more <= span, "its pads are longer than its kernel");
    // The runtime pads such a window as if it had no dilation, or no stride.
    source.require(window.padding.mode == PaddingMode::given ||
                       (options.dilation[axis] == 1 && options.stride[axis] <= span),
                   "it has auto_pad with dilations, or with strides beyond its kernel");
  }
  return [=](Emitter& e) {
    return e.call(for_axes(OneAxis, window.axes), options, {window.checked_input(e)});
  };
}

template <Operator OneAxis>
Emit global_pool(Source& /*source*/) {
  return [](Emitter& e) {
    const Value x = e.input(0);
    const int axes = e.rank(x) - 2;
    if (axes < 1) fail("the input has the shape ", e.shape(x), ", but needs 3 dimensions or more");
    if (axes <= 3) return e.call(for_axes(OneAxis, axes), AdaptivePoolOptions{}, {x});
    Dims pooled = Dims::filled(axes + 2, 1);
    std::copy_n(e.shape(x).begin(), 2, pooled.begin());
    const Value lines = e.reshape(x, {pooled[0], pooled[1], product(e.shape(x), 2)});
    return e.reshape(e.call(OneAxis, AdaptivePoolOptions{}, {lines}), pooled);
  };
}

template <Emit (*Read)(Source&)>
Emit quantized_pool(Source& source) {
  source.require(!source.flag("channels_last"), "its channels are last");
  return between_quantizations(source, Read(source));
}

using enum Work;
using enum Bytes;

constexpr Rule rules[] = {
    {"AveragePool", floats, pool<Operator::avg_pool1d>},
    {"Conv", multiplies, convolution},
    {"ConvInteger", multiplies, integer_convolution, as_they_are},
    {"ConvTranspose", multiplies, transposed_convolution},
    {"GlobalAveragePool", floats, global_pool<Operator::adaptive_avg_pool1d>},
    {"GlobalMaxPool", floats, global_pool<Operator::adaptive_max_pool1d>},
    {"MaxPool", floats, pool<Operator::max_pool1d>, as_floats},
    {"QLinearConv", multiplies, quantized_convolution, as_they_are},
    {"com.microsoft.FusedConv", multiplies, convolution},
    {"com.microsoft.QLinearAveragePool", any_type, quantized_pool<pool<Operator::avg_pool1d>>,
     as_they_are},
    {"com.microsoft.QLinearGlobalAveragePool", any_type,
     quantized_pool<global_pool<Operator::adaptive_avg_pool1d>>, as_they_are},
};

}  // namespace

Rules image_rules() { return rules; }

}  // namespace ranvier::onnx
