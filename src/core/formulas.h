// The activations, written once over a small arithmetic interface.
//
// A compiler ties each function to one instruction set, so this file is compiled once for each
// arithmetic and has no include guard. Before including it, define RANVIER_FORMULA as the
// attributes of an inline function, and RANVIER_ARITHMETIC as a namespace that holds:
//
//   Real, Mask               One float or a vector of them, and a comparison's result. They may
//                            lack operators, and cannot be members or array elements.
//   real(number)             A Real. From here to `select`, operands may be numbers.
//   add, sub, mul, div       Correctly rounded.
//   mul_add, fused_mul_add   a b + c. The first may round the product; the second does not.
//   at_least, at_most        (x, bound): x, NaN included, unless it is beyond the bound.
//   less, equal, select      select(mask, yes, no).
//   all(mask), any(mask)     They choose shortcuts, which must not change any element's bits.
//   negate, abs, sqrt, round, floor, ceil, copy_sign(magnitude, sign)
//   has_bit(n, bit)          Whether that bit is set in a whole n in [0, 2^22).
//   each_lane(x, function)   A library function, one element at a time: for rare arguments.
//   power_of_two(n)          For whole n in [-126, 127].
//   scale(x, n)              x 2^n for whole n in [-250, 250]. Two cheaper forms take x near 1:
//                            scale_bounded needs n in [-189, 62], scale_normal a normal result.
//   split(x, exponent&)      The m in [sqrt(1/2), sqrt(2)) with m 2^exponent = x, for normal x > 0.
//   look_up(table, index)    One of 32 floats, and any of them for NaN. See `look_up_is_fast`.
//
// RANVIER_QUICK_EXP, if defined, names a cheaper exp that is good enough for 16-bit results.

#include <cmath>
#include <type_traits>

#include "core/formulas_math.h"
#include "ranvier/epilogue.h"

namespace RANVIER_ARITHMETIC {

RANVIER_FORMULA Real identity(Real x) { return x; }
RANVIER_FORMULA Real relu(Real x) { return at_least(x, 0); }
RANVIER_FORMULA Real square(Real x) { return mul(x, x); }
RANVIER_FORMULA Real clip(Real x, Real low, Real high) { return clamp(x, low, high); }
RANVIER_FORMULA Real leaky_relu(Real x, Real slope) { return select(less(0, x), x, mul(x, slope)); }
RANVIER_FORMULA Real linear(Real x, Real slope, Real shift) {
  return fused_mul_add(x, slope, shift);
}

RANVIER_FORMULA Real hardsigmoid(Real x, Real slope, Real shift) {
  return clamp(linear(x, slope, shift), 0, 1);
}

RANVIER_FORMULA Real hardswish(Real x) {
  x = at_least(x, -3);
  return mul(x, at_most(mul(add(x, 3), 1.0 / 6), 1));
}

RANVIER_FORMULA Real exp(Real x) {
  Real n;
  if (all(less(abs(x), 86))) [[likely]] {
    const Real r = reduce_for_exp(x, n);
    return scale_normal(exp_near_zero(r), n);
  }
  const Real r = reduce_for_exp(clamp(x, exp_vanishes, 90), n);
  return scale(exp_near_zero(r), n);
}

RANVIER_FORMULA Real log(Real x) {
  Real exponent;
  if (all(less(smallest_normal, x)) && all(less(x, infinity))) [[likely]] {
    const Real mantissa = split(x, exponent);
    return log_of_parts(mantissa, exponent);
  }
  const Real mantissa = split_any(x, exponent);
  const Real of_positive = select(less(x, infinity), log_of_parts(mantissa, exponent), x);
  return select(less(0, x), of_positive, select(equal(x, 0), -infinity, not_a_number));
}

RANVIER_FORMULA Real elu(Real x, Real alpha) {
  return select(less(0, x), x, mul(alpha, expm1_of_negative(at_most(x, 0))));
}

RANVIER_FORMULA Real tanh(Real x) {
  const Real e = expm1_of_negative(mul(abs(x), -2));
  return copy_sign(div(e, sub(-2, e)), x);
}

RANVIER_FORMULA Real sigmoid(Real x) {
  const Real e = exp_bounded(clamp(x, exp_vanishes, 20));
  return div(e, add(e, 1));
}

// Here and below, the bound on the factor x keeps -infinity from meeting zero.
RANVIER_FORMULA Real silu(Real x) { return mul(at_least(x, exp_vanishes), sigmoid(x)); }

/// tanh(softplus(x)) = g / (g + 2), where g = exp(x) (exp(x) + 2).
RANVIER_FORMULA Real mish(Real x) {
  x = at_least(x, exp_vanishes);
  const Real e = exp_bounded(at_most(x, 20));
  const Real g = mul(e, add(e, 2));
  return mul(x, div(g, add(g, 2)));
}

/// Softplus with a sharpness of 1.
RANVIER_FORMULA Real unit_softplus(Real x, Real /*sharpness*/, Real threshold) {
  const Real e = exp_bounded(at_least(negate(abs(x)), exp_vanishes));
  const Real smooth = mul_add(e, polynomial(e, coefficients::log1p_ratio), relu(x));
  return select(less(threshold, x), x, smooth);
}

RANVIER_FORMULA Real softplus(Real x, Real sharpness, Real threshold) {
  constexpr float lowest = -170;  // Division by a small sharpness brings back very small powers.
  const Real z = mul(x, sharpness);
  Real n;
  const Real r = reduce_for_exp(at_least(negate(abs(z)), lowest), n);
  // exp magnifies the rounding error of z, which matters where its result is all there is.
  const Real z_low = select(less(lowest, z), fused_mul_add(x, sharpness, negate(z)), 0);
  const Mask rising = less(0, z);
  const Real p = exp_near_zero(select(rising, r, add(r, z_low)));
  const Real ratio = polynomial(scale(p, n), coefficients::log1p_ratio);
  const Real smooth = mul_add(scale(div(p, sharpness), n), ratio, select(rising, x, 0));
  return select(less(threshold, z), x, smooth);
}

/// relu(x) - |x| normal_tail(|x|)
RANVIER_FORMULA Real gelu_without_table(Real x) {
  const Real a = at_most(abs(x), coefficients::normal_tail_end);
  return mul_add(negate(a), normal_tail(a), relu(x));
}

RANVIER_FORMULA Real gelu(Real x) {
  if (!look_up_is_fast) return gelu_without_table(x);
  const Real a = at_most(abs(x), normal_tail_table_end);
  const Real y = mul_add(negate(a), normal_tail_from_table(a), relu(x));
  const Mask beyond_table = less(x, -normal_tail_table_end);
  if (!any(beyond_table)) [[likely]] {
    return y;
  }
  return select(beyond_table, gelu_without_table(x), y);
}

/// x sigmoid(x slope), where slope = sqrt(8 / pi) (1 + 0.044715 x^2), here in base 2.
RANVIER_FORMULA Real gelu_tanh(Real x) {
  constexpr double slope_at_zero = 1.595769121605730712 * log2e;
  x = at_least(x, -11);
  const Real bounded = at_most(x, 6);
  const Real slope = mul_add(square(bounded), 0.044715 * slope_at_zero, slope_at_zero);
  const Real n = round_product(bounded, slope);
  const Real e =
      scale_bounded(exp_near_zero(mul(fused_mul_add(bounded, slope, negate(n)), ln2)), n);
  return mul(x, div(e, add(e, 1)));
}

RANVIER_FORMULA Real erf(Real x) {
  const Real a = at_most(abs(x), coefficients::erf_end);
  const Real near_zero = mul_add(a, polynomial(square(a), coefficients::erf_excess), a);
  const Real near_one = sub(1, exp_bounded(polynomial(a, coefficients::log_erfc)));
  return copy_sign(select(less(a, 1), near_zero, near_one), x);
}

RANVIER_FORMULA Real sin(Real x) {
  const Real y = mul(sine_of_positive(abs(x), 0), copy_sign(real(1), x));
  return beyond_reduction(x, y, [](auto angle) { return std::sin(angle); });
}

RANVIER_FORMULA Real cos(Real x) {
  const Real y = sine_of_positive(abs(x), 1);
  return beyond_reduction(x, y, [](auto angle) { return std::cos(angle); });
}

RANVIER_FORMULA Real one(Real /*x*/) { return real(1); }
RANVIER_FORMULA Real cube(Real x) { return mul(square(x), x); }
RANVIER_FORMULA Real reciprocal(Real x) { return div(1, x); }
RANVIER_FORMULA Real reciprocal_square(Real x) { return square(reciprocal(x)); }
RANVIER_FORMULA Real reciprocal_sqrt(Real x) { return reciprocal(sqrt(x)); }

/// C's pow, for an exponent other than zero.
RANVIER_FORMULA Real pow(Real x, Real exponent) {
  const Real y = clamp(exponent, -0x1p40F, 0x1p40F);  // Larger ones give the same results.
  const Real a = abs(x);
  const Real at_zero = select(less(0, y), 0, select(less(y, 0), infinity, y));
  const Real half = mul(y, 0.5F);
  const Real odd_sign = select(equal(abs(sub(half, round(half))), 0.5F), x, 1);

  Real size = select(equal(a, 1), 1, pow_of_positive(a, y));
  size = select(less(x, 0), select(equal(round(y), y), size, not_a_number), size);
  size = select(less(a, infinity), size, select(equal(a, a), reciprocal(at_zero), a));
  return copy_sign(select(equal(a, 0), at_zero, size), odd_sign);
}

/// One of the functions above as a type. It takes x, then alpha and beta if it needs them.
template <auto Function>
struct Formula {
  static RANVIER_FORMULA Real apply(Real x, Real alpha, Real beta) {
    if constexpr (std::is_same_v<decltype(Function), Real (*)(Real)>) {
      return Function(x);
    } else if constexpr (std::is_same_v<decltype(Function), Real (*)(Real, Real)>) {
      return Function(x, alpha);
    } else {
      return Function(x, alpha, beta);
    }
  }
};

/// PyTorch treats the same exponents apart, so that a half means sqrt at -0 and -infinity too.
RANVIER_FORMULA auto with_power(float exponent, auto visit) {
  if (exponent == 0) return visit(Formula<one>());
  if (exponent == 1) return visit(Formula<identity>());
  if (exponent == 2) return visit(Formula<square>());
  if (exponent == 3) return visit(Formula<cube>());
  if (exponent == 0.5F) return visit(Formula<sqrt>());
  if (exponent == -0.5F) return visit(Formula<reciprocal_sqrt>());
  if (exponent == -1) return visit(Formula<reciprocal>());
  if (exponent == -2) return visit(Formula<reciprocal_square>());
  return visit(Formula<pow>());
}

/// Returns `visit(formula)`, for the `Formula` of `function`.
RANVIER_FORMULA auto with_formula(const ActivationFn& function, auto visit) {
  const auto [kind, alpha, beta] = function;
  switch (kind) {
    case Activation::none: break;
    case Activation::relu: return visit(Formula<relu>());
    case Activation::leaky_relu:
      return alpha == 0 ? visit(Formula<relu>()) : visit(Formula<leaky_relu>());
    case Activation::tanh: return visit(Formula<tanh>());
    case Activation::elu: return visit(Formula<elu>());
    case Activation::square: return visit(Formula<square>());
    case Activation::abs: return visit(Formula<abs>());
    case Activation::sqrt: return visit(Formula<sqrt>());
    case Activation::linear: return visit(Formula<linear>());
    case Activation::softplus:
      return alpha == 1 ? visit(Formula<unit_softplus>()) : visit(Formula<softplus>());
    case Activation::sigmoid: return visit(Formula<sigmoid>());
    case Activation::clip:  // A NaN bound gives NaN everywhere, which `linear` does.
      return std::isnan(alpha) || std::isnan(beta) ? visit(Formula<linear>())
                                                   : visit(Formula<clip>());
    case Activation::gelu: return visit(Formula<gelu>());
    case Activation::gelu_tanh: return visit(Formula<gelu_tanh>());
    case Activation::silu: return visit(Formula<silu>());
    case Activation::mish: return visit(Formula<mish>());
    case Activation::hardswish: return visit(Formula<hardswish>());
    case Activation::hardsigmoid: return visit(Formula<hardsigmoid>());
    case Activation::exp: return visit(Formula<exp>());
    case Activation::log: return visit(Formula<log>());
    case Activation::pow: return with_power(alpha, visit);
    case Activation::round: return visit(Formula<round>());
    case Activation::neg: return visit(Formula<negate>());
    case Activation::reciprocal: return visit(Formula<reciprocal>());
    case Activation::rsqrt: return visit(Formula<reciprocal_sqrt>());
    case Activation::erf: return visit(Formula<erf>());
    case Activation::sin: return visit(Formula<sin>());
    case Activation::cos: return visit(Formula<cos>());
    case Activation::floor: return visit(Formula<floor>());
    case Activation::ceil: return visit(Formula<ceil>());
  }
  return visit(Formula<identity>());
}

}  // namespace RANVIER_ARITHMETIC
