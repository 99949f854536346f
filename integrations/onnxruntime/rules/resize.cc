// Resize, and Upsample before it.

#include <algorithm>
#include <cmath>
#include <utility>

#include "rules.h"

namespace ranvier::onnx {
namespace {

enum class Policy : std::uint8_t { stretch, not_larger, not_smaller };

struct Axis {
  Index input;
  Index output;
  float scale = 1;

  bool changes() const { return output != input || scale != 1; }
};

Index checked_size(float size) {
  if (std::isnan(size) || size < 0 || size >= 0x1p56F) fail("a scale gives the size ", size);
  return static_cast<Index>(size);
}

/// Sizes are computed in float32, as the runtime does.
std::vector<Axis> resized_axes(const Dims& shape, const Dims& named, const Floats& scales,
                               const Integers& sizes, Policy policy) {
  const std::size_t given = sizes.empty() ? scales.size() : sizes.size();
  if (std::cmp_not_equal(given, named.size()))
    fail("there are ", given, " scales or sizes for ", named.size(), " axes");
  std::vector<Axis> axes;
  for (const Index size : shape) axes.push_back({size, size});
  Floats factors;
  for (int i = 0; i < named.size(); ++i) {
    Axis& axis = axes[named[i]];
    const auto input = static_cast<float>(axis.input);
    axis.output = sizes.empty() ? checked_size(scales[i] * input) : sizes[i];
    axis.scale = sizes.empty()     ? scales[i]
                 : axis.input == 0 ? 1
                                   : static_cast<float>(sizes[i]) / input;
    factors.push_back(axis.scale);
  }
  if (sizes.empty() || policy == Policy::stretch) return axes;
  const float common =
      policy == Policy::not_larger ? std::ranges::min(factors) : std::ranges::max(factors);
  for (const Index dim : named) {
    axes[dim].scale = common;
    axes[dim].output = checked_size(std::round(common * static_cast<float>(axes[dim].input)));
  }
  return axes;
}

struct Resize {
  InterpolateOptions options;
  /// Before opset 11, the nearest pixel is the later one where an axis shrinks.
  bool rounds_by_scale = false;

  /// `x` has a batch, channels and these axes.
  Value resample(Emitter& e, Value x, std::span<const Axis> axes) const {
    InterpolateOptions sized = options;
    for (const Axis& axis : axes) {
      sized.size.values.push_back(axis.output);
      sized.scale_factor.push_back(axis.scale);
      if (rounds_by_scale && axis.scale < 1) sized.nearest_mode = NearestRounding::ceil;
    }
    return e.call(Operator::interpolate, sized, {x});
  }

  Value operator()(Emitter& e, Value x, const std::vector<Axis>& axes) const {
    Dims result;
    for (const Axis& axis : axes) result.push_back(axis.output);
    if (product(result) == 0) return e.expand(e.number(0), result);
    const auto shrinks = [](const Axis& axis) { return axis.scale < 1; };
    if (result == e.shape(x)) return x;  // As in the runtime, whatever the scales.
    if (axes.size() >= 3 && axes.size() <= 5 && !axes[0].changes() && !axes[1].changes() &&
        !(rounds_by_scale && std::ranges::any_of(axes, shrinks))) {
      return resample(e, x, std::span(axes).subspan(2));
    }
    // One axis at a time, with the later ones as channels that are stored last.
    for (int dim = 0; dim < result.size(); ++dim) {
      if (!axes[dim].changes()) continue;
      Dims shape = e.shape(x);
      x = e.reshape(x, {product(shape, 0, dim), shape[dim], product(shape, dim + 1)});
      x = resample(e, e.permute(x, {0, 2, 1}), std::span(axes).subspan(dim, 1));
      shape[dim] = result[dim];
      x = e.reshape(e.permute(x, {0, 2, 1}), shape);
    }
    return x;
  }
};

Resize read_method(Source& source) {
  constexpr Interpolation modes[] = {Interpolation::nearest, Interpolation::linear,
                                     Interpolation::bicubic};
  const Interpolation mode = modes[source.choice("mode", {"nearest", "linear", "cubic"})];
  if (source.version() < 11) {
    return {{.mode = mode,
             .coordinates = Coordinates::asymmetric,
             .nearest_mode = NearestRounding::floor},
            mode == Interpolation::nearest};
  }
  source.ignore({"extrapolation_value"});  // For tf_crop_and_resize.
  const std::span<const std::string_view> coordinates = Names<Coordinates>::values;
  return {{.mode = mode,
           .antialias = source.flag("antialias") && mode != Interpolation::nearest,
           .coordinates = static_cast<Coordinates>(
               1 + source.choice("coordinate_transformation_mode", coordinates.subspan(1))),
           .nearest_mode = static_cast<NearestRounding>(
               source.choice("nearest_mode", Names<NearestRounding>::values)),
           .cubic_coeff_a = source.real("cubic_coeff_a", -0.75F),
           .exclude_outside = source.flag("exclude_outside")}};
}

Emit resize(Source& source) {
  const auto policy = static_cast<Policy>(
      source.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  const Resize method = read_method(source);
  source.require(method.options.mode == Interpolation::nearest || !is_8_bit(source.input(0).type),
                 "it interpolates between integers");
  // The runtime's rounding would break its ties in other ways.
  source.require(method.options.mode != Interpolation::nearest ||
                     method.options.coordinates != Coordinates::half_pixel_symmetric,
                 "it takes the nearest under half_pixel_symmetric");
  return [=, named = source.integers("axes"),
          scales = source.numbers<float>(source.version() < 11 ? 1 : 2, "scales"),
          sizes = source.numbers(3)](Emitter& e) {
    const Dims shape = e.shape(e.input(0));
    const Dims dims = named.empty() ? all_axes(shape.size()) : checked_axes(named, shape.size());
    return method(e, e.input(0), resized_axes(shape, dims, scales(e), sizes(e), policy));
  };
}

constexpr Rule rules[] = {{"Resize", Work::floats, resize, Bytes::as_floats},
                          {"Upsample", Work::floats, resize, Bytes::as_floats}};

}  // namespace

Rules resize_rules() { return rules; }

}  // namespace ranvier::onnx
