#include "kernels/activation.h"

#include <cstddef>
#include <cstdint>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/activation.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/arithmetic-inl.h"
#include "kernels/exp-inl.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

using math::Real;

template <class Formula>
HWY_INLINE Real apply(Real x, Real alpha, Real beta) {
  return Formula::apply(x, alpha, beta);
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

/// SiLU's bound widens in the tails, as the error of softmax's cheaper exponential does. With
/// AVX-512 that one takes positive arguments too, and keeps its subnormal results.
template <>
HWY_INLINE Real apply<math::Formula<math::silu>>(Real x, Real /*alpha*/, Real /*beta*/) {
  const Real e = exp_nonpositive(math::at_most(x, 20));
  return math::mul(math::at_least(x, math::exp_vanishes), math::div(e, math::add(e, 1)));
}

#endif

template <class Formula>
struct PlaneLoop {
  static void run(const Plane& given, float alpha_value, float beta_value) {
    const math::Floats d;
    const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
    const Real alpha = hn::Set(d, alpha_value);
    const Real beta = hn::Set(d, beta_value);
    const Plane plane = given;  // Vector stores may alias anything but a local copy.

    for (std::int64_t row = 0; row < plane.rows; ++row) {
      const float* from = static_cast<const float*>(plane.source) + row * plane.source_row_stride;
      float* to = static_cast<float*>(plane.destination) + row * plane.destination_row_stride;
      std::int64_t column = 0;
      HWY_UNROLL(2)
      for (; column + lanes <= plane.columns; column += lanes) {
        hn::StoreU(apply<Formula>(hn::LoadU(d, from + column), alpha, beta), d, to + column);
      }
      if (column < plane.columns) {
        // Idle lanes hold 1, which is on every formula's fast path.
        const auto rest = static_cast<std::size_t>(plane.columns - column);
        const Real x = hn::LoadNOr(hn::Set(d, 1), d, from + column, rest);
        hn::StoreN(apply<Formula>(x, alpha, beta), d, to + column, rest);
      }
    }
  }
};

/// A 32-bit lane holds two elements, so widening and narrowing them takes no shuffle.
template <class Formula>
struct NarrowLoop {
  static HWY_FLATTEN void run(const BFloat16* from, BFloat16* to, Index count, float alpha,
                              float beta) {
    const hn::Repartition<std::uint16_t, Floats> halves;
    const hn::RebindToUnsigned<Floats> words;
    const auto upper_half = hn::Set(words, 0xFFFF'0000);
    const Index lanes = float_lanes();
    const Index step = 2 * lanes;
    // Results are rounded some steps later. At once, those instructions would fill the CPU's
    // queues while they wait for the formula's long chain.
    const Index delay = 8 * step;
    alignas(64) float waiting[16 * hn::MaxLanes(Floats())];
    Index slot = 0;
    for (Index at = 0; at < count + delay;
         at += step, slot = slot + step == delay ? 0 : slot + step) {
      if (const Index done = at - delay; done >= 0) [[likely]] {
        const auto even = hn::BitCast(words, round_to_bfloat16(load(waiting + slot)));
        const auto odd = hn::BitCast(words, round_to_bfloat16(load(waiting + slot + lanes)));
        const auto pairs =
            hn::BitCast(halves, hn::OrAnd(hn::ShiftRight<16>(even), odd, upper_half));
        // NOLINTNEXTLINE(readability-inconsistent-ifelse-braces): the attribute hides them from it.
        if (done + step <= count) [[likely]] {
          hn::StoreU(pairs, halves, &to[done].bits);
        } else {
          store_lanes(pairs, halves, &to[done].bits, count - done);
        }
      }
      if (at >= count) continue;
      const auto pairs = hn::BitCast(words, HWY_LIKELY(at + step <= count)
                                                ? hn::LoadU(halves, &from[at].bits)
                                                : load_lanes(halves, &from[at].bits, count - at));
      const auto result = [&](auto bits) HWY_ATTR {
        return apply<Formula>(hn::BitCast(Floats(), bits), math::real(alpha), math::real(beta));
      };
      store(result(hn::ShiftLeft<16>(pairs)), waiting + slot);
      store(result(hn::And(pairs, upper_half)), waiting + slot + lanes);
    }
  }
};

NarrowActivationKernel choose_narrow_activation(const ActivationFn& function) {
  return math::with_formula(function,
                            []<class Formula>(Formula) { return NarrowLoop<Formula>::run; });
}

ActivationKernel choose_activation(const ActivationFn& function) {
  return math::with_formula(function,
                            []<class Formula>(Formula) { return PlaneLoop<Formula>::run; });
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

ActivationKernel activation_kernel(Isa isa, const ActivationFn& function) {
  return RANVIER_CHOOSE(isa, choose_activation)(function);
}

NarrowActivationKernel narrow_activation_kernel(Isa isa, const ActivationFn& function) {
  return RANVIER_CHOOSE(isa, choose_narrow_activation)(function);
}

}  // namespace ranvier::kernels
#endif
