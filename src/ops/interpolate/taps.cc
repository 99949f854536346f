#include "ops/interpolate/taps.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "ops/checks.h"

namespace ranvier::ops {
namespace {

/// A place far outside the image counts only as being outside.
Index floor_of(double value) {
  return static_cast<Index>(std::clamp(std::floor(value), -0x1p60, 0x1p60));
}

/// The inputs that an output blends, and where among them it lies.
struct Footprint {
  loops::Range inputs;  ///< They may reach outside the image.
  double centre = 0;
};

/// The options' rule for one axis.
class Rule final : public Blend {
 public:
  Rule(const InterpolateOptions& options, const Dims& input, const Dims& output, int axis)
      : Blend(input[axis + 2], output[axis + 2]),
        options_(options),
        pytorch_(options_.coordinates == Coordinates::pytorch),
        cubic_(options_.mode == Interpolation::bicubic),
        scaled_(!options_.scale_factor.empty() && !options_.recompute_scale_factor),
        factor_(scaled_ ? scale_factor_of(options_, axis) : real(outputs) / real(inputs)) {
    small_image_ = output.size() == 4 && output[2] + output[3] <= 128;
    step_ = scaled_ ? 1 / factor_ : real(inputs) / real(outputs);
    if (options_.align_corners) step_ = outputs > 1 ? real(inputs - 1) / real(outputs - 1) : 0;
    if (options_.antialias) stretch_ = std::max(step_, 1.0);
  }

  Rule(const Problem& problem, int axis)
      : Rule(options_of<InterpolateOptions>(problem), problem.inputs[0].shape(),
             problem.outputs[0].shape(), axis) {}

  double most_taps() const override {
    if (options_.mode == Interpolation::area) return std::ceil(real(inputs) / real(outputs)) + 1;
    if (options_.mode <= Interpolation::nearest_exact) return 1;
    return 2 * std::ceil((cubic_ ? 2 : 1) * stretch_);
  }

  loops::Range reach(Index output) const override {
    const loops::Range taps = footprint(output).inputs;
    return {inside(taps.first), inside(taps.end() - 1) + 1 - inside(taps.first)};
  }

  void for_each_tap(Index output, TapVisitor visit) const override {
    const Footprint own = footprint(output);
    double total = 0;
    for (Index input = own.inputs.first; input < own.inputs.end(); ++input)
      total += weight(input, own);
    for (Index input = own.inputs.first; input < own.inputs.end(); ++input)
      visit(inside(input), weight(input, own) / (total == 0 ? 1 : total));
  }

  std::optional<double> share(Index output, Index input) const override {
    if (options_.mode == Interpolation::area) return 1 / real(footprint(output).inputs.count);
    double sum = 0;
    for_each_tap(output, [&](Index tap, double part) { sum += tap == input ? part : 0; });
    return sum;
  }

  Footprint footprint(Index output) const {
    if (options_.mode == Interpolation::area) {
      const __int128_t start = __int128_t{output} * inputs;
      const auto first = static_cast<Index>(start / outputs);
      return {{first, static_cast<Index>((start + inputs - 1) / outputs) + 1 - first}};
    }
    if (options_.mode <= Interpolation::nearest_exact)
      return {{pytorch_ ? pytorch_nearest(output) : onnx_nearest(output), 1}};
    // PyTorch leaves an axis that keeps its size alone, whatever the factor, unless it is cubic.
    const bool unscaled = step_ == 1 || (pytorch_ && (!cubic_ || options_.antialias));
    if (inputs == outputs && unscaled) return {{output, 1}, real(output)};

    const double radius = (cubic_ ? 2 : 1) * stretch_;
    if (pytorch_ && options_.antialias) {
      const double centre = step_ * (real(output) + 0.5);
      const Index first = std::clamp<Index>(floor_of(centre - radius + 0.5), 0, inputs - 1);
      const Index end = std::clamp(floor_of(centre + radius + 0.5), first + 1, inputs);
      return {{first, end - first}, centre - 0.5};
    }
    const double centre = pytorch_ ? pytorch_centre(output) : onnx_centre(output);
    const Index side = -floor_of(-radius);
    return {{floor_of(centre) + 1 - side, 2 * side}, centre};
  }

  /// Before the weights of an output are scaled to a sum of 1.
  double weight(Index input, const Footprint& footprint) const {
    if (footprint.inputs.count == 1 || options_.mode == Interpolation::area) return 1;
    if (options_.exclude_outside && (input < 0 || input >= inputs)) return 0;
    const double x = std::abs(real(input) - footprint.centre) / stretch_;
    if (!cubic_) return std::max(1 - x, 0.0);
    // Keys' cubic convolution.
    const double a = pytorch_ && options_.antialias ? -0.5 : options_.cubic_coeff_a;
    if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
  }

 private:
  static double real(Index value) { return static_cast<double>(value); }
  Index inside(Index input) const { return std::clamp<Index>(input, 0, inputs - 1); }

  double pytorch_centre(Index output) const {
    if (options_.align_corners) return step_ * real(output);
    const double centre = step_ * (real(output) + 0.5) - 0.5;
    return cubic_ ? centre : std::max(centre, 0.0);
  }

  /// PyTorch computes these in float32, and the rounding decides where an output lies on a border.
  Index pytorch_nearest(Index output) const {
    const float step = scaled_ ? static_cast<float>(step_)
                               : static_cast<float>(inputs) / static_cast<float>(outputs);
    if (options_.mode == Interpolation::nearest_exact) {
      if (small_image_) return floor_of(static_cast<float>((real(output) + 0.5) * step));
      const float centre = std::fma(step, static_cast<float>(output) + 0.5F, -0.5F);
      return floor_of(static_cast<float>(std::max(centre, 0.0F) + 0.5));
    }
    if (small_image_ && (outputs == inputs || outputs == 2 * inputs))
      return output * inputs / outputs;
    return floor_of(static_cast<float>(output) * step);
  }

  template <class Real = double>
  Real onnx_centre(Index output) const {
    const auto [at, from, to] = std::array{static_cast<Real>(output), static_cast<Real>(inputs),
                                           static_cast<Real>(outputs)};
    // Without a given factor, dividing last keeps ties exact.
    const auto unscale = [&](Real x) {
      return scaled_ ? x / static_cast<Real>(factor_) : x * from / to;
    };
    const Real half_pixel = unscale(at + Real{0.5}) - Real{0.5};
    switch (options_.coordinates) {
      case Coordinates::asymmetric: return unscale(at);
      case Coordinates::align_corners: return outputs > 1 ? at * (from - 1) / (to - 1) : 0;
      case Coordinates::pytorch_half_pixel: return outputs > 1 ? half_pixel : 0;
      case Coordinates::half_pixel_symmetric: return half_pixel + (from - unscale(to)) / 2;
      default: return half_pixel;
    }
  }

  Index onnx_nearest(Index output) const {
    // Both are given for ONNX Runtime, where float32's rounding decides the ties.
    const bool both = scaled_ && !options_.size.values.empty();
    const double centre = both ? onnx_centre<float>(output) : onnx_centre(output);
    switch (options_.nearest_mode) {
      case NearestRounding::floor: return floor_of(centre);
      case NearestRounding::ceil: return -floor_of(-centre);
      case NearestRounding::round_prefer_ceil: return floor_of(centre + 0.5);
      default: return -floor_of(0.5 - centre);
    }
  }

  const InterpolateOptions& options_;
  bool pytorch_;
  bool cubic_;
  bool scaled_;  // By the given factor, and not by the sizes.
  double factor_;
  double step_ = 1;     // Inputs for each output.
  double stretch_ = 1;  // Of the filter, against aliasing.
  /// PyTorch has a second kernel for these, whose nearest neighbours differ in a few cases.
  bool small_image_ = false;
};

}  // namespace

Taps::Taps(const Problem& problem, int axis)
    : inputs(problem.inputs[0].size(axis + 2)), outputs(problem.outputs[0].size(axis + 2)) {
  const Rule rule(problem, axis);
  std::vector<Footprint> footprints(outputs);
  for (Index output = 0; output < outputs; ++output) {
    footprints[output] = rule.footprint(output);
    count = std::max(count, footprints[output].inputs.count);
  }
  indices.resize(checked_product(outputs, count));
  weights.resize(indices.size());
  for (Index output = 0; output < outputs; ++output) {
    const Footprint& footprint = footprints[output];
    const Index last = footprint.inputs.count - 1;
    const std::span own = std::span(weights).subspan(output * count, count);
    for (Index tap = 0; tap < count; ++tap) {
      // Spare taps share the last one's weight. With none, they would turn an infinity into NaN.
      const Index input = footprint.inputs.first + std::min(tap, last);
      indices[output * count + tap] = std::clamp<Index>(input, 0, inputs - 1);
      own[tap] = rule.weight(input, footprint);
      if (tap >= last) own[tap] /= static_cast<double>(count - last);
    }
    const double total = std::reduce(own.begin(), own.end());
    if (total == 0 || total == 1) continue;
    for (double& weight : own) weight /= total;
  }
}

bool Taps::only_repeats() const {
  if (count != 1 || outputs % inputs != 0) return false;
  for (Index output = 0; output < outputs; ++output) {
    if (indices[output] != output / (outputs / inputs)) return false;
  }
  return true;
}

bool Taps::fit(const Problem& problem) {
  for (int axis = 0; axis < problem.inputs[0].rank() - 2; ++axis) {
    const Rule rule(problem, axis);
    if (static_cast<double>(rule.outputs) * rule.most_taps() > max_table_taps) return false;
  }
  return true;
}

bool Taps::is_identity() const {
  Index place = 0;
  return count == 1 && inputs == outputs && std::ranges::count(weights, 1) == outputs &&
         std::ranges::all_of(indices, [&](Index index) { return index == place++; });
}

loops::Range Taps::span(loops::Range some) const {
  const Index first = indices[some.first * count];
  return {first, indices[some.end() * count - 1] + 1 - first};
}

Index Taps::longest_span(Index neighbours) const {
  Index longest = 0;
  for (Index first = 0; first + neighbours <= outputs; ++first)
    longest = std::max(longest, span({first, neighbours}).count);
  return longest;
}

Blends resampling_blends(const InterpolateOptions& options, const Dims& input, const Dims& output) {
  Blends blends;
  for (int axis = 0; axis < input.size() - 2; ++axis)
    blends.push_back(std::make_unique<Rule>(options, input, output, axis));
  return blends;
}

double scale_factor_of(const InterpolateOptions& options, int axis) {
  return options.scale_factor[options.scale_factor.size() == 1 ? 0 : axis];
}

}  // namespace ranvier::ops
