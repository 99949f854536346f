// The activations' gradients: g times the derivative. Like core/formulas.h, which comes first, this
// is compiled once for each arithmetic and so has no include guard. Its arithmetic also has
// at_or_below(a, b).

#include <numbers>

namespace RANVIER_ARITHMETIC {

// These serve many functions, whose own formula gives y first.

RANVIER_FORMULA Real unchanged(Real g, Real /*y*/) { return g; }
RANVIER_FORMULA Real nothing(Real /*g*/, Real /*y*/) { return real(0); }
RANVIER_FORMULA Real times(Real g, Real y) { return mul(g, y); }
RANVIER_FORMULA Real times_square(Real g, Real y) { return mul(mul(g, y), y); }
RANVIER_FORMULA Real times_cube(Real g, Real y) { return mul(times_square(g, y), y); }
RANVIER_FORMULA Real over(Real g, Real y) { return div(g, y); }

/// Zero at the bounds and beyond. A bound or an x that is NaN closes nothing.
RANVIER_FORMULA Real gate(Real g, Real x, Real low, Real high) {
  return select(at_or_below(x, low), 0, select(at_or_below(high, x), 0, g));
}

/// The same, but NaN closes it.
RANVIER_FORMULA Real window(Real g, Real x, Real low, Real high) {
  return select(less(low, x), select(less(x, high), g, 0), 0);
}

RANVIER_FORMULA Real abs_gradient(Real g, Real x) {
  return mul(g, select(less(0, x), 1, select(less(x, 0), -1, 0)));
}

RANVIER_FORMULA Real leaky_relu_gradient(Real g, Real x, Real slope) {
  return select(less(0, x), g, mul(g, slope));
}

RANVIER_FORMULA Real hardswish_gradient(Real g, Real x) {
  const Real between = mul(g, mul(add(x, 1.5F), 1.0 / 3));
  return select(at_or_below(x, -3), 0, select(at_or_below(3, x), g, between));
}

RANVIER_FORMULA Real elu_gradient(Real g, Real x, Real alpha) {
  return select(less(0, x), g, mul(g, mul(alpha, exp_bounded(clamp(x, exp_vanishes, 0)))));
}

RANVIER_FORMULA Real elu_gradient_from_output(Real g, Real y, Real alpha) {
  return select(less(0, y), g, mul(g, add(y, alpha)));
}

RANVIER_FORMULA Real tanh_gradient_from_output(Real g, Real y) {
  return mul(g, mul(sub(1, y), add(1, y)));
}

RANVIER_FORMULA Real sigmoid_gradient_from_output(Real g, Real y) {
  return mul(g, mul(y, sub(1, y)));
}

/// sigmoid(x), and its derivative as `slope`. Neither cancels.
RANVIER_FORMULA Real sigmoid_and_slope(Real x, Real& slope) {
  const Real e = exp_bounded(at_least(negate(abs(x)), exp_vanishes));
  const Real upper = reciprocal(add(e, 1));
  const Real lower = mul(e, upper);
  slope = mul(lower, upper);
  return select(less(x, 0), lower, upper);
}

/// That of sigmoid(sharpness x) / sharpness. It serves tanh too.
RANVIER_FORMULA Real sigmoid_gradient(Real g, Real x, Real sharpness) {
  Real slope;
  sigmoid_and_slope(mul(x, sharpness), slope);
  return mul(g, slope);
}

RANVIER_FORMULA Real softplus_gradient(Real g, Real x, Real sharpness, Real threshold) {
  const Real z = mul(x, sharpness);
  return select(less(threshold, z), g, mul(g, sigmoid(z)));
}

// Here and below, the bounds on x keep an infinity from meeting zero.
RANVIER_FORMULA Real silu_gradient(Real g, Real x) {
  x = clamp(x, exp_vanishes, 40);
  Real slope;
  const Real open = sigmoid_and_slope(x, slope);
  return mul(g, mul_add(x, slope, open));
}

RANVIER_FORMULA Real gelu_tanh_gradient(Real g, Real x) {
  constexpr double slope_at_zero = 1.595769121605730712;
  constexpr double bend = 0.044715 * slope_at_zero;
  x = clamp(x, -11, 6);
  Real slope;
  const Real open = sigmoid_and_slope(mul(x, mul_add(square(x), bend, slope_at_zero)), slope);
  return mul(g, mul_add(mul(x, mul_add(square(x), 3 * bend, slope_at_zero)), slope, open));
}

/// With e = exp(x) and p = e (e + 2), the derivative is p / (p + 2) + 4 x e (e + 1) / (p + 2)^2.
RANVIER_FORMULA Real mish_gradient(Real g, Real x) {
  x = clamp(x, exp_vanishes, 20);
  const Real e = exp_bounded(x);
  const Real p = mul(e, add(e, 2));
  const Real inverse = reciprocal(add(p, 2));
  return mul(g, mul(mul_add(mul(mul(x, 4), mul_add(e, e, e)), inverse, p), inverse));
}

/// The derivatives at x and -x add up to 1. The lower is the tail less |x| times the density.
RANVIER_FORMULA Real gelu_gradient(Real g, Real x) {
  constexpr double density_at_zero = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const Real a = at_most(abs(x), coefficients::normal_tail_end);
  const Real ratio = div(polynomial(a, coefficients::normal_tail_numerator),
                         polynomial(a, coefficients::normal_tail_denominator));
  const Real lower = mul(mul_add(a, -density_at_zero, ratio), exp_bounded(mul(mul(a, -0.5F), a)));
  return mul(g, select(less(x, 0), lower, sub(1, lower)));
}

/// g exp(-x^2)
RANVIER_FORMULA Real times_gaussian(Real g, Real x) {
  return mul(g, exp_bounded(at_least(negate(square(x)), exp_vanishes)));
}

}  // namespace RANVIER_ARITHMETIC
