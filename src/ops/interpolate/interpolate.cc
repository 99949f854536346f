// The checks, the shape rule and the reference of resampling.

#include "ops/interpolate/interpolate.h"

#include <cmath>

#include "core/steps.h"
#include "ops/checks.h"
#include "ops/interpolate/taps.h"
#include "ops/reference.h"

namespace ranvier::ops {
namespace {

constexpr std::string_view input_names[] = {"input"};

template <class Enum>
void check_known(std::string_view argument, Enum value) {
  if (!is_known(value)) fail(argument, " is ", static_cast<int>(value), ", which does not exist");
}

void check_pytorch_rules(const InterpolateOptions& options, const TensorDesc& input) {
  const Interpolation mode = options.mode;
  const int rank = mode == Interpolation::linear ? 3 : mode == Interpolation::trilinear ? 5 : 4;
  const bool blends = mode >= Interpolation::linear && mode <= Interpolation::bicubic;
  if (blends && input.rank() != rank) {
    fail("input has the shape ", input.shape(), ", but the mode ", mode, " needs ", rank,
         " dimensions");
  }
  if (!blends && (options.align_corners || options.antialias)) {
    fail(options.antialias ? "antialias" : "align_corners", " is true, but the mode ", mode,
         " does not have it");
  }
  const InterpolateOptions usual;
  const auto check_usual = [](std::string_view argument, auto value, auto usual_value) {
    if (value != usual_value) fail(argument, " is ", value, ", which needs ONNX's coordinates");
  };
  check_usual("nearest_mode", options.nearest_mode, usual.nearest_mode);
  check_usual("cubic_coeff_a", options.cubic_coeff_a, usual.cubic_coeff_a);
  check_usual("exclude_outside", options.exclude_outside, usual.exclude_outside);
}

void check_onnx_rules(const InterpolateOptions& options) {
  if (options.mode == Interpolation::nearest_exact || options.mode == Interpolation::area)
    fail("mode is ", options.mode, ", which the coordinates ", options.coordinates, " do not have");
  if (options.align_corners)
    fail("align_corners is true, but coordinates is ", options.coordinates, "; give only one");
  if (options.antialias && options.mode == Interpolation::nearest)
    fail("antialias is true, but the mode nearest does not have it");
  if (!std::isfinite(options.cubic_coeff_a))
    fail("cubic_coeff_a is ", options.cubic_coeff_a, ", but must be finite");
}

Index scaled_size(Index size, double factor) {
  const double scaled = std::floor(static_cast<double>(size) * factor);
  if (std::isnan(scaled) || scaled < 1 || scaled > static_cast<double>(max_size)) {
    fail("scale_factor is ", factor, ", which turns the size ", size, " into ", scaled,
         ", but that must be from 1 to 2^56");
  }
  return static_cast<Index>(scaled);
}

/// It does not set the size then, but still the taps' places and the width of their filter.
void check_factor_beside_size(Index size, double factor) {
  const double scaled = static_cast<double>(size) * factor;
  if (std::isnan(scaled) || scaled < 0x1p-10 || scaled > static_cast<double>(max_size)) {
    fail("scale_factor is ", factor, ", which turns the size ", size, " into ", scaled,
         ", but that must be from 2^-10 to 2^56");
  }
}

Dims output_shape(const InterpolateOptions& options, const TensorDesc& input) {
  const int axes = input.rank() - 2;
  const bool sized = !options.size.values.empty();
  const auto factors = static_cast<int>(options.scale_factor.size());
  // In ONNX, a size and its scale may both be given: rounding and aspect ratios set them apart.
  if (sized == (factors > 0) && (!sized || options.coordinates == Coordinates::pytorch))
    fail("one of size and scale_factor must be given, but ", sized ? "both are" : "neither is");
  if (sized) check_per_axis("size", options.size, axes, 1);
  if (sized && options.recompute_scale_factor)
    fail("recompute_scale_factor is true, but there is no scale_factor");
  if (factors > 1 && factors != axes) {
    fail("scale_factor has ", factors, " values, but must have one, or one for each of the ", axes,
         " spatial dimensions");
  }
  Dims shape = input.shape();
  for (int axis = 0; axis < axes; ++axis) {
    Index& size = shape[axis + 2];
    if (size == 0) fail("input has the shape ", input.shape(), ", with an empty spatial dimension");
    if (sized && factors > 0) check_factor_beside_size(size, scale_factor_of(options, axis));
    size = sized ? options.size[axis] : scaled_size(size, scale_factor_of(options, axis));
  }
  return shape;
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const auto& options = options_of<InterpolateOptions>(problem);
  const TensorDesc& input = problem.inputs[0];
  if (!is_8_bit(input.type())) {
    check_floating("input", input);
  } else if ((options.mode != Interpolation::nearest &&
              options.mode != Interpolation::nearest_exact) ||
             Steps(problem.options).size() > 0) {
    fail_type("input has the type ", input.type(),
              ", which needs a nearest mode and no fused steps; dequantize it first");
  }
  if (input.rank() < 3 || input.rank() > 5)
    fail("input has the shape ", input.shape(), ", but must have 3, 4 or 5 dimensions");
  check_known("mode", options.mode);
  check_known("coordinates", options.coordinates);
  check_known("nearest_mode", options.nearest_mode);
  if (options.coordinates == Coordinates::pytorch) {
    check_pytorch_rules(options, input);
  } else {
    check_onnx_rules(options);
  }
  const Dims shape = output_shape(options, input);
  // Images of one pixel are in both layouts at once. As in PyTorch, row-major strides decide.
  if (input == TensorDesc(input.type(), input.shape())) return {{input.type(), shape}};
  return {image_like(input, 1, input.type(), shape)};
}

class Reference final : public ElementReference {
 public:
  explicit Reference(const Problem& problem)
      : ElementReference(problem, 16),
        axes_(resampling_blends(options_of<InterpolateOptions>(problem), problem.inputs[0].shape(),
                                problem.outputs[0].shape())) {}

 private:
  double element(const Call& call, const Dims& index) const override {
    Dims source = index;
    return sum_from(0, 1, call, index, source);
  }

  double sum_from(int axis, double weight, const Call& call, const Dims& index,
                  Dims& source) const {
    if (axis == std::ssize(axes_)) return weight * broadcast_input(call, 0, source);
    double sum = -0.0;
    axes_[axis]->for_each_tap(index[axis + 2], [&](Index input, double factor) {
      source[axis + 2] = input;
      sum += sum_from(axis + 1, weight * factor, call, index, source);
    });
    return sum;
  }

  Blends axes_;
};

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem);
}

constexpr Candidate candidates[] = {{"separable", plan_separable}, {"repeated", plan_repeated}};

}  // namespace

constexpr Family interpolate_family{.input_names = input_names,
                                    .takes_8_bits = true,
                                    .infer_outputs = infer_outputs,
                                    .candidates = candidates,
                                    .reference = plan_reference};

}  // namespace ranvier::ops
