#include "kernels/activation_gradient.h"

#include <algorithm>
#include <cstring>
#include <numbers>

#include "kernels/gate_bounds.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/activation_gradient.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

#define RANVIER_ARITHMETIC ranvier::kernels::HWY_NAMESPACE::math
#define RANVIER_FORMULA HWY_ATTR HWY_INLINE

namespace RANVIER_ARITHMETIC {  // NOLINT(modernize-concat-nested-namespaces): it is one macro.
// NOLINTNEXTLINE(misc-use-internal-linkage): the formulas find it in this namespace.
RANVIER_FORMULA Mask at_or_below(auto a, auto b) { return hn::Le(real(a), real(b)); }
}  // namespace RANVIER_ARITHMETIC

#include "core/formulas_gradient.h"

#undef RANVIER_ARITHMETIC
#undef RANVIER_FORMULA

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

using Constants = ActivationGradient::Constants;

/// Runs a kernel on less than a vector, so that its formula is compiled only once.
HWY_NOINLINE void through_buffers(ActivationGradient::Kernel kernel, const void* gradient,
                                  const void* values, void* result, std::size_t bytes,
                                  Constants constants) {
  alignas(64) float buffers[2][hn::MaxLanes(Floats())] = {};
  std::memcpy(buffers[0], gradient, bytes);
  std::memcpy(buffers[1], values, bytes);
  kernel(buffers[0], buffers[1], buffers[0], float_lanes(), constants);
  std::memcpy(result, buffers[0], bytes);
}

template <auto Formula>
HWY_INLINE Vector differentiate(Vector g, Vector x, Vector alpha, Vector beta) {
  if constexpr (std::is_same_v<decltype(Formula), Vector (*)(Vector, Vector)>) {
    return Formula(g, x);
  } else if constexpr (std::is_same_v<decltype(Formula), Vector (*)(Vector, Vector, Vector)>) {
    return Formula(g, x, alpha);
  } else {
    return Formula(g, x, alpha, beta);
  }
}

/// A formula that `Selects` gives g or zero, which need no rounding.
template <auto Formula, class T, bool Selects>
HWY_NOINLINE HWY_FLATTEN void gradient_loop(const void* gradient, const void* values, void* result,
                                            Index count, Constants constants) {
  const auto* const g = static_cast<const T*>(gradient);
  const auto* const x = static_cast<const T*>(values);
  auto* const to = static_cast<T*>(result);
  Index at = 0;
  for (; at + float_lanes() <= count; at += float_lanes()) {
    const Vector y = differentiate<Formula>(load(g + at), load(x + at), math::real(constants.alpha),
                                            math::real(constants.beta));
    if constexpr (Selects) {
      store_truncated(y, to + at);
    } else {
      store(math::mul(y, constants.factor), to + at);
    }
  }
  if (at == count) return;
  through_buffers(gradient_loop<Formula, T, Selects>, g + at, x + at, to + at,
                  static_cast<std::size_t>(count - at) * sizeof(T), constants);
}

template <auto Formula>
ActivationGradient rare(Constants constants = {}, ActivationFn first = {}) {
  return {gradient_loop<Formula, float, false>, nullptr, constants, first};
}

template <auto Formula, bool Selects = false>
ActivationGradient common(Constants constants = {}) {
  return {gradient_loop<Formula, float, false>, gradient_loop<Formula, BFloat16, Selects>,
          constants};
}

ActivationGradient choose_activation_gradient(const ActivationFn& function, bool from_output) {
  using enum Activation;
  const auto [kind, alpha, beta] = function;
  const Constants own{1, alpha, beta};
  const ActivationFn to_output = from_output ? ActivationFn() : function;
  switch (kind) {
    case none: break;
    case linear: return rare<math::unchanged>({alpha});
    case neg: return rare<math::unchanged>({-1});
    case round:
    case floor:
    case ceil: return rare<math::nothing>();
    case relu:
    case clip: {
      const GateBounds bounds = GateBounds::of(function);
      return common<math::gate, true>({1, bounds.lower, bounds.upper});
    }
    case hardsigmoid: {
      if (from_output) return rare<math::window>({alpha, 0, 1});
      const float at_0 = -beta / alpha;
      const float at_1 = (1 - beta) / alpha;
      return rare<math::window>({alpha, std::min(at_0, at_1), std::max(at_0, at_1)});
    }
    case abs: return rare<math::abs_gradient>();
    case leaky_relu: return common<math::leaky_relu_gradient>(own);
    case hardswish: return common<math::hardswish_gradient>();
    case elu:
      return from_output ? rare<math::elu_gradient_from_output>(own)
                         : rare<math::elu_gradient>(own);
    case tanh:
      return from_output ? common<math::tanh_gradient_from_output>()
                         : rare<math::sigmoid_gradient>({4, 2});
    case sigmoid:
      return from_output ? common<math::sigmoid_gradient_from_output>()
                         : rare<math::sigmoid_gradient>({1, 1});
    case softplus: return rare<math::softplus_gradient>(own);
    case gelu: return common<math::gelu_gradient>();
    case gelu_tanh: return rare<math::gelu_tanh_gradient>();
    case silu: return common<math::silu_gradient>();
    case mish: return rare<math::mish_gradient>();
    case erf: return rare<math::times_gaussian>({2 * std::numbers::inv_sqrtpi_v<float>});
    case square: return rare<math::times>({2});
    case exp: return rare<math::times>({}, to_output);
    case sin: return rare<math::times>({}, cos);
    case cos: return rare<math::times>({-1}, sin);
    case pow:
      return alpha == 0 ? rare<math::nothing>() : rare<math::times>({alpha}, {pow, alpha - 1});
    case log: return rare<math::over>();
    case sqrt: return rare<math::over>({0.5F}, to_output);
    case reciprocal: return rare<math::times_square>({-1}, to_output);
    case rsqrt: return rare<math::times_cube>({-0.5F}, to_output);
  }
  return rare<math::unchanged>();
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

ActivationGradient activation_gradient(Isa isa, const ActivationFn& function, bool from_output) {
  return RANVIER_CHOOSE(isa, choose_activation_gradient)(function, from_output);
}

}  // namespace ranvier::kernels
#endif
