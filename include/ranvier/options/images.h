#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ranvier/epilogue.h"
#include "ranvier/names.h"
#include "ranvier/options/per_axis.h"

namespace ranvier {

struct PoolOptions {
  PerAxis kernel_size{};
  PerAxis stride{};  ///< The kernel size, if left out.
  Padding padding{};
  PerAxis dilation = 1;
  bool ceil_mode = false;
  bool count_include_pad = true;      ///< Average only.
  std::int64_t divisor_override = 0;  ///< Average only. Zero means the window's size.
  bool return_indices = false;        ///< Max only. Adds an int64 output: positions in the plane.

  static void fields(auto& self, auto&& visit) {
    auto& [kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor_override,
           return_indices] = self;
    visit("kernel_size", kernel_size);
    visit("stride", stride);
    visit("padding", padding);
    visit("dilation", dilation);
    visit("ceil_mode", ceil_mode);
    visit("count_include_pad", count_include_pad);
    visit("divisor_override", divisor_override);
    visit("return_indices", return_indices);
  }
};

struct AdaptivePoolOptions {
  PerAxis output_size = 1;      ///< The default is global pooling.
  bool return_indices = false;  ///< Max only.

  static void fields(auto& self, auto&& visit) {
    auto& [output_size, return_indices] = self;
    visit("output_size", output_size);
    visit("return_indices", return_indices);
  }
};

/// `linear`, `bilinear` and `trilinear` are one method, for 1, 2 and 3 dimensions.
enum class Interpolation : std::uint8_t {
  nearest,
  nearest_exact,
  linear,
  bilinear,
  trilinear,
  bicubic,
  area
};

template <>
struct Names<Interpolation> {
  static constexpr std::string_view values[] = {"nearest",   "nearest-exact", "linear", "bilinear",
                                                "trilinear", "bicubic",       "area"};
};

/// Where an output position lies in the input. All but the first are ONNX's rules.
enum class Coordinates : std::uint8_t {
  pytorch,
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric
};

template <>
struct Names<Coordinates> {
  static constexpr std::string_view values[] = {
      "pytorch",       "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
      "align_corners", "asymmetric"};
};

/// Under ONNX's rules, which neighbour is the nearest.
enum class NearestRounding : std::uint8_t { round_prefer_floor, round_prefer_ceil, floor, ceil };

template <>
struct Names<NearestRounding> {
  static constexpr std::string_view values[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                                "ceil"};
};

/// One of `size` and `scale_factor` is given.
struct InterpolateOptions {
  PerAxis size{};
  std::vector<double> scale_factor{};  ///< One for every spatial axis, or one for each.
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;
  bool recompute_scale_factor = false;
  bool antialias = false;
  Coordinates coordinates = Coordinates::pytorch;
  NearestRounding nearest_mode = NearestRounding::round_prefer_floor;
  float cubic_coeff_a = -0.75F;
  bool exclude_outside =
      false;  ///< Taps outside the image weigh nothing, instead of repeating its edge.
  Epilogue epilogue{};
  ActivationFn activation{};

  static void fields(auto& self, auto&& visit) {
    auto& [size, scale_factor, mode, align_corners, recompute_scale_factor, antialias, coordinates,
           nearest_mode, cubic_coeff_a, exclude_outside, epilogue, activation] = self;
    visit("size", size);
    visit("scale_factor", scale_factor);
    visit("mode", mode);
    visit("align_corners", align_corners);
    visit("recompute_scale_factor", recompute_scale_factor);
    visit("antialias", antialias);
    visit("coordinates", coordinates);
    visit("nearest_mode", nearest_mode);
    visit("cubic_coeff_a", cubic_coeff_a);
    visit("exclude_outside", exclude_outside);
    visit("epilogue", epilogue);
    visit("activation", activation);
  }
};

}  // namespace ranvier
