// The binary operators that are more than one instruction. Like core/formulas.h, which comes first,
// this is compiled once for each arithmetic and so has no include guard.

namespace RANVIER_ARITHMETIC {

RANVIER_FORMULA Real minimum(Real a, Real b) { return select(equal(b, b), at_most(a, b), b); }
RANVIER_FORMULA Real maximum(Real a, Real b) { return select(equal(b, b), at_least(a, b), b); }
RANVIER_FORMULA Real power(Real a, Real b) { return select(equal(b, 0), 1, pow(a, b)); }

// Here and below, `rest` is C's fmod(a, b).

/// Whether the division has rounded its quotient up.
RANVIER_FORMULA Mask rounded_up(Real rest, Real b) {
  return less(mul(rest, copy_sign(real(1), b)), 0);
}

/// Python's a % b.
RANVIER_FORMULA Real floored_rest(Real rest, Real b) {
  return select(rounded_up(rest, b), add(rest, b), rest);
}

/// Python's a // b: the quotient that goes with that rest, which floor(a / b) may miss by one.
RANVIER_FORMULA Real floored_quotient(Real a, Real b, Real rest) {
  const Real near = sub(div(sub(a, rest), b), select(rounded_up(rest, b), 1, 0));
  const Real below = floor(near);
  const Real whole = select(less(0.5F, sub(near, below)), add(below, 1), below);
  const Real plain = div(a, b);
  return select(equal(b, 0), plain, copy_sign(whole, plain));
}

}  // namespace RANVIER_ARITHMETIC
