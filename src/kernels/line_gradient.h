#pragma once

// Gradients that need sums along lines, which are the rows or the columns of a matrix. Below, g is
// the output's gradient, and x the value that the forward pass left.

#include <cstdint>

#include "kernels/gate_bounds.h"
#include "kernels/normalize.h"
#include "ranvier/data_type.h"

namespace ranvier::kernels {

/// With d = x / 2 + centre:
///
///   rule          sums                 result
///   norm          g, g d               (g weight + d slope + offset) unit
///   fixed_norm    g, g d               g weight unit
///   softmax       g x                  x (g - offset)
///   log_softmax   g                    g - exp(x) offset
///   prelu         g x, unless x > 0    g, times weight unless x > 0
///
/// A norm's g is first gated: it is zero where the gate's value, or else d scale + shift, is at or
/// beyond a bound.
enum class LineRule : std::uint8_t { norm, fixed_norm, softmax, log_softmax, prelu };

/// A list for each term, with a value for each line.
struct GradientTerms {
  enum Term : std::uint8_t { centre, scale, shift, unit, weight, slope, offset, count };

  float* data;
  Index stride;

  float* operator[](Term term) const { return data + term * stride; }
  GradientTerms from(Index line) const { return {data + line, stride}; }
};

struct LineSums {
  double* first;
  double* second;

  LineSums from(Index line) const { return {first + line, second + line}; }
};

/// A matrix of the kernel's type, whose size is known from elsewhere.
template <class Void>
struct Strided {
  Void* data = nullptr;
  Index stride = 0;
};

struct GradientTile {
  LineRule rule;
  Index rows;
  Index columns;
  Strided<const void> gradient;
  Strided<const void> values;
  Strided<const void> gate;  ///< It may be null.
  GateBounds bounds;
  /// It may be any of the others. While a norm sums, it gets the gated g, unless it is null.
  Strided<void> result;
};

/// A line's bits do not depend on the other lines.
struct LineGradientKernels {
  /// Adds to the sums. Short chains are float32.
  void (*sum)(const GradientTile& tile, GradientTerms terms, LineSums sums);
  void (*apply)(const GradientTile& tile, GradientTerms terms);
  void (*add)(const double* more, Index count, double* totals);
};

/// Every rule takes float32.
constexpr bool takes_bfloat16(LineRule rule) { return rule <= LineRule::fixed_norm; }

LineGradientKernels line_gradient_kernels(Isa isa, LineRule rule, DataType type,
                                          bool lines_are_rows);

}  // namespace ranvier::kernels
