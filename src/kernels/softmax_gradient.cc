#include "kernels/softmax_gradient.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // It keeps an array of vectors.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax_gradient.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// Also calls `visit(position, count)` for each vector.
template <class T>
HWY_INLINE Vector weighted_sum(const T* g, const T* y, Index length, const auto& visit) {
  Vector sums[4];
  unrolled<4>([&](int i) HWY_ATTR { sums[i] = hn::Zero(Floats()); });
  Index done = 0;
  for (; done + 4 * float_lanes() <= length; done += 4 * float_lanes()) {
    unrolled<4>([&](int i) HWY_ATTR {
      const Index at = done + i * float_lanes();
      sums[i] = hn::MulAdd(load(g + at), load(y + at), sums[i]);
      visit(at, Whole{});
    });
  }
  Vector sum = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
  for_each_vector(length - done, [&](Index at, auto count) HWY_ATTR {
    sum = hn::MulAdd(load(g + done + at, count), load(y + done + at, count), sum);
    visit(done + at, count);
  });
  return hn::SumOfLanes(Floats(), sum);
}

template <class T>
HWY_FLATTEN void softmax_gradient(const void* gradient, const void* output, void* result,
                                  Index rows, Index length) {
  const auto* g = static_cast<const T*>(gradient);
  const auto* y = static_cast<const T*>(output);
  auto* to = static_cast<T*>(result);
  Vector sum = weighted_sum(g, y, length, [](Index /*at*/, auto /*count*/) {});
  const auto write = [&](Index at, auto count) HWY_ATTR {
    store(hn::Mul(load(y + at, count), hn::Sub(load(g + at, count), sum)), to + at, count);
  };
  // One loop sums the next row and writes this one, so that its three streams move together.
  for (; rows > 1; --rows, g += length, y += length, to += length)
    sum = weighted_sum(g + length, y + length, length, write);
  for_each_vector(length, write);
}

SoftmaxGradient find_softmax_gradient(DataType type) {
  return with_float_type(type, []<class T>(T) -> SoftmaxGradient { return softmax_gradient<T>; });
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

SoftmaxGradient softmax_gradient_kernel(Isa isa, DataType type) {
  return RANVIER_CHOOSE(isa, find_softmax_gradient)(type);
}

}  // namespace ranvier::kernels
#endif
