#pragma once

#include <cstdint>

#include "ranvier/algorithm.h"
#include "ranvier/epilogue.h"
#include "ranvier/options/per_axis.h"

namespace ranvier {

/// The result is `activation(epilogue(convolution + bias))`.
struct ConvOptions {
  PerAxis stride = 1;
  Padding padding{};
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  Epilogue epilogue{};
  ActivationFn activation{};
  Algorithm algorithm = Algorithm::automatic;
  Precision precision = Precision::full;

  static void fields(auto& self, auto&& visit) {
    auto& [stride, padding, dilation, groups, epilogue, activation, algorithm, precision] = self;
    visit("stride", stride);
    visit("padding", padding);
    visit("dilation", dilation);
    visit("groups", groups);
    visit("epilogue", epilogue);
    visit("activation", activation);
    visit("algorithm", algorithm);
    visit("precision", precision);
  }
};

/// Weights are (in, out / groups, kernel...). Padding is what is cut from the full result.
struct ConvTransposeOptions {
  PerAxis stride = 1;
  Padding padding{};
  PerAxis output_padding = 0;
  std::int64_t groups = 1;
  PerAxis dilation = 1;
  Epilogue epilogue{};
  ActivationFn activation{};
  Algorithm algorithm = Algorithm::automatic;
  Precision precision = Precision::full;

  static void fields(auto& self, auto&& visit) {
    auto& [stride, padding, output_padding, groups, dilation, epilogue, activation, algorithm,
           precision] = self;
    visit("stride", stride);
    visit("padding", padding);
    visit("output_padding", output_padding);
    visit("groups", groups);
    visit("dilation", dilation);
    visit("epilogue", epilogue);
    visit("activation", activation);
    visit("algorithm", algorithm);
    visit("precision", precision);
  }
};

/// For matmul and linear. The result is `activation(epilogue(product + bias))`.
struct MatmulOptions {
  bool transpose_a = false;  ///< Swap the last two dimensions of the first operand.
  bool transpose_b = false;  ///< The same for the second. Linear then takes (in, out) weights.
  Epilogue epilogue{};
  ActivationFn activation{};
  Precision precision = Precision::full;

  static void fields(auto& self, auto&& visit) {
    auto& [transpose_a, transpose_b, epilogue, activation, precision] = self;
    visit("transpose_a", transpose_a);
    visit("transpose_b", transpose_b);
    visit("epilogue", epilogue);
    visit("activation", activation);
    visit("precision", precision);
  }
};

/// For linear with integer weights and float activations. The weight that is multiplied is
/// `(weight - zero_point) * scale`, with a scale and a zero point for each group along a row.
///
/// - `weight` is (out, bytes): int8 or uint8, or for 4 bits uint8 with two to a byte, the first in
///   the low half. A row may be padded to whole groups.
/// - `scales` is (out, groups), or (out) for one group.
/// - `zero_points` is floats of that shape, or integers stored as the weights are. Without them,
///   zero is the middle of the range: 0 for int8, 128 for uint8, and 8 for 4 bits.
struct WeightOnlyOptions {
  std::int64_t bits = 8;        ///< 4 or 8.
  std::int64_t group_size = 0;  ///< A power of two from 16, or 0 for the whole row.
  Epilogue epilogue{};
  ActivationFn activation{};

  static void fields(auto& self, auto&& visit) {
    auto& [bits, group_size, epilogue, activation] = self;
    visit("bits", bits);
    visit("group_size", group_size);
    visit("epilogue", epilogue);
    visit("activation", activation);
  }
};

}  // namespace ranvier
