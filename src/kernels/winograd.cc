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

template <class Axis>
constexpr WinogradAxis axis_of{Axis::outputs, Axis::taps, Axis::stride};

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

  constexpr int witnesses = axis_of<Rows>.witnesses() * axis_of<Columns>.witnesses();
  Vector witnessed[witnesses];
  unrolled<witnesses>([&](int i) HWY_ATTR { witnessed[i] = hn::Zero(d); });
  for_each_vector(tile.channels, [&](Index at, auto count) HWY_ATTR {
    unrolled<witnesses>([&](int i) HWY_ATTR {
      const Vector value = load(tile.witnesses[i] + at, count);
      witnessed[i] = hn::MulAdd(value, value, witnessed[i]);
    });
  });
  const float total = hn::ReduceSum(d, hn::Add(energy[0], energy[1]));
  // The sum of each lane's least is no more than the least of the sums, and is nearly always
  // enough.
  Vector lanes = witnessed[0];
  unrolled<witnesses - 1>([&](int i) HWY_ATTR { lanes = hn::Min(lanes, witnessed[i + 1]); });
  float least = hn::ReduceSum(d, lanes);
  if (!(total <= least * max_energy_ratio)) {
    least = total;
    unrolled<witnesses>([&](int i)
                            HWY_ATTR { least = std::min(least, hn::ReduceSum(d, witnessed[i])); });
  }
  // A finite sum of squares also leaves the transforms no way to overflow.
  return total <= std::numeric_limits<float>::max() && total <= least * max_energy_ratio;
}

/// For filters and outputs, whose first row or column may be missing.
HWY_INLINE bool lacks(const auto& tile, int row, int column) {
  return (row == 0 && tile.lacks_first_row) || (column == 0 && tile.lacks_first_column);
}

/// The offset that the first row and column would have.
HWY_INLINE Index corner_of(const auto& tile) {
  return (tile.lacks_first_row ? -tile.row_stride : 0) -
         (tile.lacks_first_column ? tile.column_stride : 0);
}

template <class Rows, class Columns>
HWY_FLATTEN void transform_filters(const WinogradFilters& given) {
  const WinogradFilters filters = given;
  const Index corner = corner_of(filters);
  for (Index input = 0; input < filters.inputs; ++input) {
    const float* const taps = filters.filters + input * filters.input_stride;
    for_each_vector(filters.columns, [&](Index at, auto count) HWY_ATTR {
      Vector half[Rows::points][Columns::taps];
      unrolled<Columns::taps>([&](int column) HWY_ATTR {
        Rows::filters(
            [&](int row) HWY_ATTR {
              if (lacks(filters, row, column)) return hn::Zero(Floats());
              return load(
                  taps + (corner + row * filters.row_stride + column * filters.column_stride + at),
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

  const Index corner = corner_of(tile);
  const Index end_row = tile.rows + (tile.lacks_first_row ? 1 : 0);
  const Index end_column = tile.columns + (tile.lacks_first_column ? 1 : 0);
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
      if (column >= end_column) return;
      Rows::results([&](int row) HWY_ATTR { return half[row][column]; },
                    [&](int row, Vector value) HWY_ATTR {
                      if (row >= end_row || lacks(tile, row, column)) return;
                      const Index offset =
                          corner + row * tile.row_stride + column * tile.column_stride + at;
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
  return {axis_of<Rows>, axis_of<Columns>, transform_inputs<Rows, Columns>,
          transform_filters<Rows, Columns>, transform_outputs<Rows, Columns>};
}

std::optional<Winograd> find_form(WinogradAxis rows, WinogradAxis columns) {
  static constexpr Winograd forms[] = {
      form<Axis<2, 3>, Axis<2, 3>>(),  form<Axis<4, 3>, Axis<4, 3>>(),
      form<Axis<2, 5>, Axis<2, 5>>(),  form<StridedAxis, StridedAxis>(),
      form<Axis<1, 1>, StridedAxis>(), form<Axis<1, 1>, Axis<6, 3>>(),
      form<Axis<1, 1>, Axis<4, 5>>(),  form<Axis<2, 2>, Axis<2, 2>>(),
      form<Axis<3, 2>, Axis<3, 2>>(),  form<Axis<5, 2>, Axis<5, 2>>(),
      form<Axis<1, 1>, Axis<3, 2>>(),  form<Axis<1, 1>, Axis<5, 2>>(),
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
