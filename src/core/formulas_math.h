// The elementary functions that core/formulas.h builds on. Like that file, which describes the
// arithmetic interface, it is compiled once for each arithmetic and so has no include guard.

#include <cstddef>
#include <limits>
#include <numbers>

#include "core/formulas_coefficients.h"

namespace RANVIER_ARITHMETIC {

inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
inline constexpr float smallest_normal = std::numeric_limits<float>::min();

inline constexpr double ln2 = std::numbers::ln2;
inline constexpr double log2e = 1 / ln2;

/// exp of anything lower rounds to zero.
inline constexpr float exp_vanishes = -110;

RANVIER_FORMULA Real clamp(Real x, auto low, auto high) { return at_most(at_least(x, low), high); }

template <std::size_t Power = 0, std::size_t Count>
RANVIER_FORMULA Real polynomial(Real x, const float (&terms)[Count]) {
  if constexpr (Power + 1 == Count) {
    return real(terms[Power]);
  } else {
    return mul_add(polynomial<Power + 1>(x, terms), x, terms[Power]);
  }
}

/// The polynomial whose coefficients are column `piece` of `terms`.
template <std::size_t Power = 0, std::size_t Count>
RANVIER_FORMULA Real polynomial(Real x, const float (&terms)[Count][32], Real piece) {
  if constexpr (Power + 1 == Count) {
    return look_up(terms[Power], piece);
  } else {
    return mul_add(polynomial<Power + 1>(x, terms, piece), x, look_up(terms[Power], piece));
  }
}

/// The integer nearest to a b, which is below 2^22 in size.
RANVIER_FORMULA Real round_product(Real a, auto b) {
  constexpr float has_no_fraction = 0x1.8p23F;
  return sub(mul_add(a, b, has_no_fraction), has_no_fraction);
}

/// The r, at most ln(2) / 2 in size, for which exp(x) = 2^n exp(r).
RANVIER_FORMULA Real reduce_for_exp(Real x, Real& n) {
  // Short enough for its product with n to be exact.
  constexpr float ln2_head = 0x1.62e4p-1F;  // NOLINT(modernize-use-std-numbers)
  n = round_product(x, log2e);
  return mul_add(n, ln2_head - ln2, mul_add(n, -ln2_head, x));
}

RANVIER_FORMULA Real exp_near_zero(Real r) {
  return mul_add(polynomial(r, coefficients::expm1_ratio), r, 1);
}

/// exp(x) for x in [-130, 40].
RANVIER_FORMULA Real exp_bounded(Real x) {
#ifdef RANVIER_QUICK_EXP
  return RANVIER_QUICK_EXP(x);
#else
  Real n;
  const Real r = reduce_for_exp(x, n);
  return scale_bounded(exp_near_zero(r), n);
#endif
}

/// exp(x) - 1 for x <= 0.
RANVIER_FORMULA Real expm1_of_negative(Real x) {
  x = at_least(x, -30);
  const Real n = round_product(x, log2e);
  const Real r = mul_add(n, -ln2, x);  // One step is enough: its error shrinks with exp(x).
  const Real power = power_of_two(n);
  return mul_add(mul(power, r), polynomial(r, coefficients::expm1_ratio), sub(power, 1));
}

/// As `split`, for subnormal numbers too.
RANVIER_FORMULA Real split_any(Real x, Real& exponent) {
  const Mask subnormal = less(x, smallest_normal);
  const Real mantissa = split(select(subnormal, mul(x, 0x1p24F), x), exponent);
  exponent = select(subnormal, sub(exponent, 24), exponent);
  return mantissa;
}

/// log(mantissa 2^exponent), for the results of `split`.
RANVIER_FORMULA Real log_of_parts(Real mantissa, Real exponent) {
  const Real f = sub(mantissa, 1);
  return mul_add(exponent, ln2, mul(f, polynomial(f, coefficients::log_ratio)));
}

/// log2(x) for positive, finite x, as the result plus `low`, good to about 30 bits.
RANVIER_FORMULA Real log2_extended(Real x, Real& low) {
  Real exponent;
  const Real m = split_any(x, exponent);

  // log(m) = 2 atanh(s + s_low), where s + s_low = (m - 1) / (m + 1).
  const Real above = add(m, 1);
  const Real above_low = sub(m, sub(above, 1));
  const Real inverse = div(1, above);
  const Real s = mul(sub(m, 1), inverse);
  const Real excess = mul_add(s, above_low, fused_mul_add(s, above, sub(1, m)));
  const Real s_low = negate(mul(excess, inverse));
  const Real z = mul(s, s);
  const Real rest = mul_add(z, mul_add(s, polynomial(z, coefficients::atanh_rest), s_low), s_low);

  constexpr auto factor = static_cast<float>(2 * log2e);
  const Real head = mul(s, factor);
  const Real head_low = mul_add(s, 2 * log2e - factor, fused_mul_add(s, factor, negate(head)));
  const Real high = add(exponent, head);
  low = mul_add(rest, factor, add(head_low, add(sub(exponent, high), head)));
  return high;
}

/// x^y for positive, finite x and |y| <= 2^40.
RANVIER_FORMULA Real pow_of_positive(Real x, Real y) {
  Real low;
  const Real high = log2_extended(x, low);
  const Real n = round_product(clamp(mul(y, add(high, low)), -160, 160), 1);
  const Real r = mul_add(y, low, fused_mul_add(y, high, negate(n)));
  return scale(exp_near_zero(mul(clamp(r, -1, 1), ln2)), n);
}

inline constexpr float largest_reduced_angle = 0x1p21F;

/// sin(a + quarter_turns pi / 2) for a in [0, largest_reduced_angle].
RANVIER_FORMULA Real sine_of_positive(Real a, int quarter_turns) {
  // pi / 2 to 72 bits, since a float can lie within 2^-30 of one of its multiples.
  constexpr float head = 0x1.921fb6p0F;
  constexpr float middle = -0x1.777a5cp-25F;
  constexpr float tail = -0x1.ee59dap-50F;
  const Real n = round_product(a, 2 / std::numbers::pi);
  const Real r = fused_mul_add(n, -tail, fused_mul_add(n, -middle, fused_mul_add(n, -head, a)));
  const Real z = mul(r, r);
  const Real sine = mul_add(mul(r, z), polynomial(z, coefficients::sine_rest), r);
  const Real quadrant = quarter_turns == 0 ? n : add(n, quarter_turns);
  const Real size = select(has_bit(quadrant, 0), polynomial(z, coefficients::cosine), sine);
  return select(has_bit(quadrant, 1), negate(size), size);
}

/// y, but `exact(x)` where x is too large for `sine_of_positive`.
RANVIER_FORMULA Real beyond_reduction(Real x, Real y, auto exact) {
  const Mask large = less(largest_reduced_angle, abs(x));
  if (!any(large)) [[likely]] {
    return y;
  }
  return select(large, each_lane(x, exact), y);
}

/// The chance that a standard normal variable exceeds a, for a in [0, normal_tail_end].
RANVIER_FORMULA Real normal_tail(Real a) {
  const Real ratio = div(polynomial(a, coefficients::normal_tail_numerator),
                         polynomial(a, coefficients::normal_tail_denominator));
  return mul(ratio, exp_bounded(mul(mul(a, -0.5F), a)));
}

inline constexpr float normal_tail_table_end = 31.49F * coefficients::normal_tail_piece_width;

/// The same for a in [0, normal_tail_table_end], in half the time where `look_up` is fast.
RANVIER_FORMULA Real normal_tail_from_table(Real a) {
  constexpr float width = coefficients::normal_tail_piece_width;
  const Real piece = round_product(a, 1 / width);
  return polynomial(mul_add(piece, -width, a), coefficients::normal_tail_pieces, piece);
}

}  // namespace RANVIER_ARITHMETIC
