#include "kernels/winograd_gradient.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // As the forward transforms do.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd_gradient.cc"
#include <hwy/foreach_target.h>

#include <limits>

#include "kernels/winograd_axis-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

using Form = Axis<3, 4>;

HWY_FLATTEN bool transform_factors(const WinogradFactors& tile) {
  const Index point_stride = tile.point_stride;
  float* const transformed = tile.transformed;
  Vector energy[2] = {hn::Zero(Floats()), hn::Zero(Floats())};
  for_each_vector(tile.channels, [&](Index at, auto count) HWY_ATTR {
    Vector half[Form::points][Form::taps];
    unrolled<Form::taps>([&](int column) HWY_ATTR {
      Form::filters(
          [&](int row) HWY_ATTR {
            const Vector value = load(tile.pixels[row * Form::taps + column] + at, count);
            energy[row % 2] = hn::MulAdd(value, value, energy[row % 2]);
            return value;
          },
          [&](int row, Vector value) HWY_ATTR { half[row][column] = value; });
    });
    float* next = transformed + at;  // NOLINT(misc-const-correctness)
    unrolled<Form::points>([&](int row) HWY_ATTR {
      Form::filters([&](int column) HWY_ATTR { return half[row][column]; },
                    [&](int, Vector value)
                        HWY_ATTR { store_and_advance(value, next, point_stride); });
    });
  });
  return hn::ReduceSum(Floats(), hn::Add(energy[0], energy[1])) <=
         std::numeric_limits<float>::max();
}

HWY_FLATTEN void add_taps(const float* products, Index point_stride, Index channels, float* taps,
                          Index tap_stride) {
  for (Index at = 0; at < channels; at += float_lanes()) {
    Vector half[Form::points][Form::outputs];
    const float* next = products + at;
    unrolled<Form::points>([&](int row) HWY_ATTR {
      Vector values[Form::points];
      unrolled<Form::points>([&](int column) HWY_ATTR {
        values[column] = load_and_advance(next, point_stride, Whole{});
      });
      Form::results([&](int column) HWY_ATTR { return values[column]; },
                    [&](int column, Vector value) HWY_ATTR { half[row][column] = value; });
    });
    unrolled<Form::outputs>([&](int column) HWY_ATTR {
      Form::results([&](int row) HWY_ATTR { return half[row][column]; },
                    [&](int row, Vector value) HWY_ATTR {
                      float* const to = taps + (row * Form::outputs + column) * tap_stride + at;
                      store(hn::Add(load(to), value), to);
                    });
    });
  }
}

WinogradGradient find_gradient() { return {transform_factors, add_taps}; }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

WinogradGradient winograd_gradient(Isa isa) { return RANVIER_CHOOSE(isa, find_gradient)(); }

}  // namespace ranvier::kernels
#endif
