#include "kernels/activation.h"

#include <cstddef>
#include <cstdint>
#include <type_traits>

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

template <class Formula>
struct Float16Loop {
  static HWY_FLATTEN void run(const void* source, void* destination, Index count, float alpha,
                              float beta) {
    const auto* const from = static_cast<const Float16*>(source);
    auto* const to = static_cast<Float16*>(destination);
    for_each_vector(count, [&](Index at, auto used) HWY_ATTR {
      store(apply<Formula>(load(from + at, used), math::real(alpha), math::real(beta)), to + at,
            used);
    });
  }
};

/// Whether each result is its argument, a bound or zero, but for the sign.
template <class Formula>
constexpr bool selects = std::is_same_v<Formula, math::Formula<math::relu>> ||
                         std::is_same_v<Formula, math::Formula<math::clip>> ||
                         std::is_same_v<Formula, math::Formula<math::abs>> ||
                         std::is_same_v<Formula, math::Formula<math::negate>>;

/// A 32-bit lane holds two elements, so widening and narrowing them takes no shuffle.
template <class Formula>
class BFloat16Loop {
 public:
  static HWY_FLATTEN void run(const void* source, void* destination, Index count, float alpha,
                              float beta) {
    const auto* const from = static_cast<const std::uint16_t*>(source);
    auto* const to = static_cast<std::uint16_t*>(destination);
    if constexpr (selects<Formula>) {
      // Rounding keeps the order, so with rounded bounds no result needs any.
      run_exact(from, to, count, BFloat16::from_float(alpha).to_float(),
                BFloat16::from_float(beta).to_float());
    } else {
      run_rounded(from, to, count, alpha, beta);
    }
  }

 private:
  using Pairs = hn::Repartition<std::uint16_t, Floats>;
  using Words = hn::RebindToUnsigned<Floats>;

  static HWY_INLINE Vector even_of(hn::Vec<Pairs> pairs) {
    return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::BitCast(Words(), pairs)));
  }
  static HWY_INLINE Vector odd_of(hn::Vec<Pairs> pairs) {
    return hn::BitCast(Floats(),
                       hn::And(hn::BitCast(Words(), pairs), hn::Set(Words(), 0xFFFF'0000)));
  }
  /// Pairs of the lanes' upper halves.
  static HWY_INLINE hn::Vec<Pairs> join(Vector even, Vector odd) {
    return hn::BitCast(Pairs(),
                       hn::OrAnd(hn::ShiftRight<16>(hn::BitCast(Words(), even)),
                                 hn::BitCast(Words(), odd), hn::Set(Words(), 0xFFFF'0000)));
  }

  static HWY_INLINE void run_exact(const std::uint16_t* from, std::uint16_t* to, Index count,
                                   float alpha, float beta) {
    const auto result = [&](Vector x) HWY_ATTR {
      return apply<Formula>(x, math::real(alpha), math::real(beta));
    };
    const auto piece = [&](Index at, auto used) HWY_ATTR {
      const auto pairs = load_lanes(Pairs(), from + at, used);
      store_lanes(join(result(even_of(pairs)), result(odd_of(pairs))), Pairs(), to + at, used);
    };
    const Index step = 2 * float_lanes();
    Index at = 0;
    for (; at + step <= count; at += step) piece(at, Whole{});
    if (at < count) piece(at, count - at);
  }

  static HWY_INLINE void run_rounded(const std::uint16_t* from, std::uint16_t* to, Index count,
                                     float alpha, float beta) {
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
        const auto pairs = join(round_to_bfloat16(load(waiting + slot)),
                                round_to_bfloat16(load(waiting + slot + lanes)));
        // NOLINTNEXTLINE(readability-inconsistent-ifelse-braces): the attribute hides them from it.
        if (done + step <= count) [[likely]] {
          hn::StoreU(pairs, Pairs(), to + done);
        } else {
          store_lanes(pairs, Pairs(), to + done, count - done);
        }
      }
      if (at >= count) continue;
      const auto pairs = HWY_LIKELY(at + step <= count)
                             ? hn::LoadU(Pairs(), from + at)
                             : load_lanes(Pairs(), from + at, count - at);
      const auto result = [&](Vector x) HWY_ATTR {
        return apply<Formula>(x, math::real(alpha), math::real(beta));
      };
      store(result(even_of(pairs)), waiting + slot);
      store(result(odd_of(pairs)), waiting + slot + lanes);
    }
  }
};

NarrowActivationKernel choose_narrow_activation(DataType type, const ActivationFn& function) {
  return math::with_formula(function, [&]<class Formula>(Formula) {
    return type == DataType::float16 ? Float16Loop<Formula>::run : BFloat16Loop<Formula>::run;
  });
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

NarrowActivationKernel narrow_activation_kernel(Isa isa, DataType type,
                                                const ActivationFn& function) {
  return RANVIER_CHOOSE(isa, choose_narrow_activation)(type, function);
}

}  // namespace ranvier::kernels
#endif
