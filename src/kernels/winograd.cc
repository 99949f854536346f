#include "kernels/winograd.h"

// The transforms keep arrays of vectors, which SVE does not allow. NEON's version serves it.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd.cc"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <limits>

#include "kernels/winograd_axis-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// How many times a witness's sum of squares a whole tile's may be. At this limit an output's error
/// is about 1e-4 of its own typical size. Activations of real networks stay far below it.
constexpr float max_energy_ratio = 0x1p16F;

template <class Rows, class Columns>
HWY_FLATTEN bool transform_inputs(const WinogradInputs& tile) {
  const Floats d;
  const Index point_stride = tile.point_stride;
  float* const transformed = tile.transformed;
  Vector energy[2] = {hn::Zero(d), hn::Zero(d)};
  for_each_vector(tile.channels, [&](Index at, auto count) HWY_ATTR {
    Vector half[Rows::points][Columns::points];
    unrolled<Columns::points>([&](int column) HWY_ATTR {
      Rows::inputs(
          [&](int row) HWY_ATTR {
            const Vector value = load(tile.pixels[row * Columns::points + column] + at, count);
            energy[row % 2] = hn::MulAdd(value, value, energy[row % 2]);
            return value;
          },
          [&](int row, Vector value) HWY_ATTR { half[row][column] = value; });
    });
    float* next = transformed + at;  // NOLINT(misc-const-correctness)
    unrolled<Rows::points>([&](int row) HWY_ATTR {
      Columns::inputs([&](int column) HWY_ATTR { return half[row][column]; },
                      [&](int, Vector value)
                          HWY_ATTR { store_and_advance(value, next, point_stride); });
    });
  });

  Vector witnessed[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  for_each_vector(tile.channels, [&](Index at, auto count) HWY_ATTR {
    unrolled<4>([&](int i) HWY_ATTR {
      const Vector value = load(tile.witnesses[i] + at, count);
      witnessed[i] = hn::MulAdd(value, value, witnessed[i]);
    });
  });
  const float total = hn::ReduceSum(d, hn::Add(energy[0], energy[1]));
  // The sum of each lane's least is no more than the least of the sums, and is nearly always
  // enough.
  float least = hn::ReduceSum(
      d, hn::Min(hn::Min(witnessed[0], witnessed[1]), hn::Min(witnessed[2], witnessed[3])));
  if (!(total <= least * max_energy_ratio)) {
    least = std::min({hn::ReduceSum(d, witnessed[0]), hn::ReduceSum(d, witnessed[1]),
                      hn::ReduceSum(d, witnessed[2]), hn::ReduceSum(d, witnessed[3])});
  }
  // A finite sum of squares also leaves the transforms no way to overflow.
  return total <= std::numeric_limits<float>::max() && total <= least * max_energy_ratio;
}

template <class Rows, class Columns>
HWY_FLATTEN void transform_filters(const WinogradFilters& given) {
  const WinogradFilters filters = given;
  for (Index input = 0; input < filters.inputs; ++input) {
    const float* const taps = filters.filters + input * filters.input_stride;
    for_each_vector(filters.columns, [&](Index at, auto count) HWY_ATTR {
      Vector half[Rows::points][Columns::taps];
      unrolled<Columns::taps>([&](int column) HWY_ATTR {
        Rows::filters(
            [&](int row) HWY_ATTR {
              return load(taps + row * filters.row_stride + column * filters.column_stride + at,
                          count);
            },
            [&](int row, Vector value) HWY_ATTR { half[row][column] = value; });
      });
      // NOLINTNEXTLINE(misc-const-correctness)
      float* next = filters.transformed + input * filters.width + at;
      unrolled<Rows::points>([&](int row) HWY_ATTR {
        Columns::filters([&](int column) HWY_ATTR { return half[row][column]; },
                         [&](int, Vector value)
                             HWY_ATTR { store_and_advance(value, next, filters.point_stride); });
      });
    });
  }
}

template <class Rows, class Columns>
HWY_FLATTEN bool transform_outputs(const WinogradOutputs& given) {
  const WinogradOutputs tile = given;
  const Finish& finish = tile.finish;
  Vector probed = hn::Zero(Floats());
  for_each_vector(tile.channels, [&](Index at, auto count) HWY_ATTR {
    for (const Index row : Rows::probes) {
      for (const Index column : Columns::probes) {
        // Zero times anything finite is zero.
        const Vector product =
            load(tile.products + (row * Columns::points + column) * tile.point_stride + at, count);
        probed = hn::MulAdd(product, hn::Zero(Floats()), probed);
      }
    }
  });
  if (!hn::AllFalse(Floats(), hn::IsNaN(probed))) return false;

  for_each_vector(tile.channels, [&](Index at, auto count) HWY_ATTR {
    Vector half[Rows::points][Columns::outputs];
    const float* next = tile.products + at;
    unrolled<Rows::points>([&](int row) HWY_ATTR {
      Vector products[Columns::points];
      unrolled<Columns::points>([&](int column) HWY_ATTR {
        products[column] = load_and_advance(next, tile.point_stride, count);
      });
      Columns::results([&](int column) HWY_ATTR { return products[column]; },
                       [&](int column, Vector value) HWY_ATTR { half[row][column] = value; });
    });
    const Vector bias = finish.bias == nullptr ? hn::Zero(Floats()) : load(finish.bias + at, count);
    unrolled<Columns::outputs>([&](int column) HWY_ATTR {
      if (column >= tile.columns) return;
      Rows::results([&](int row) HWY_ATTR { return half[row][column]; },
                    [&](int row, Vector value) HWY_ATTR {
                      if (row >= tile.rows) return;
                      const Index offset = row * tile.row_stride + column * tile.column_stride + at;
                      value = hn::Add(value, bias);
                      if (finish.addend != nullptr)
                        value = hn::Add(value, load(finish.addend + offset, count));
                      store(clamp(value, finish), tile.outputs + offset, count);
                    });
    });
  });
  return true;
}

template <class Rows, class Columns>
constexpr Winograd form() {
  static_assert(Rows::points * Columns::points <= max_winograd_points);
  return {{Rows::outputs, Rows::taps, Rows::stride},
          {Columns::outputs, Columns::taps, Columns::stride},
          transform_inputs<Rows, Columns>,
          transform_filters<Rows, Columns>,
          transform_outputs<Rows, Columns>};
}

std::optional<Winograd> find_form(WinogradAxis rows, WinogradAxis columns) {
  static constexpr Winograd forms[] = {
      form<Axis<2, 3>, Axis<2, 3>>(),  form<Axis<4, 3>, Axis<4, 3>>(),
      form<Axis<2, 5>, Axis<2, 5>>(),  form<StridedAxis, StridedAxis>(),
      form<Axis<1, 1>, StridedAxis>(), form<Axis<1, 1>, Axis<6, 3>>(),
      form<Axis<1, 1>, Axis<4, 5>>(),
  };
  for (const Winograd& each : forms) {
    if (each.rows == rows && each.columns == columns) return each;
  }
  return std::nullopt;
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

std::optional<Winograd> winograd(Isa isa, WinogradAxis rows, WinogradAxis columns) {
  return RANVIER_CHOOSE(isa, find_form)(rows, columns);
}

}  // namespace ranvier::kernels
#endif
