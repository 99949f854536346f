#include "kernels/activation.h"

#include <cstddef>
#include <cstdint>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/activation.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/arithmetic-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using math::Real;

template <auto Formula>
struct PlaneLoop {
  static HWY_INLINE Real apply(Real x, Real alpha, Real beta) {
    if constexpr (requires { Formula(x); }) {
      return Formula(x);
    } else if constexpr (requires { Formula(x, alpha); }) {
      return Formula(x, alpha);
    } else {
      return Formula(x, alpha, beta);
    }
  }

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
        hn::StoreU(apply(hn::LoadU(d, from + column), alpha, beta), d, to + column);
      }
      if (column < plane.columns) {
        // Idle lanes hold 1, which is on every formula's fast path.
        const auto rest = static_cast<std::size_t>(plane.columns - column);
        const Real x = hn::LoadNOr(hn::Set(d, 1), d, from + column, rest);
        hn::StoreN(apply(x, alpha, beta), d, to + column, rest);
      }
    }
  }
};

ActivationKernel choose_activation(const ActivationFn& function) {
  return math::choose_formula<PlaneLoop>(function);
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

ActivationKernel activation_kernel(Isa isa, const ActivationFn& function) {
  return RANVIER_CHOOSE(isa, choose_activation)(function);
}

}  // namespace ranvier::kernels
#endif
