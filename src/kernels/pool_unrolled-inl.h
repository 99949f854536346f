// Pooling of small windows with a channel in each lane.
//
// Outputs whose windows are alike form rectangles: the interior, and the edges and corners that
// padding cuts. A pass over a rectangle has its taps unrolled, so it does little but load.

#if defined(RANVIER_KERNELS_POOL_UNROLLED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_POOL_UNROLLED_INL_H
#undef RANVIER_KERNELS_POOL_UNROLLED_INL_H
#else
#define RANVIER_KERNELS_POOL_UNROLLED_INL_H
#endif

#include <array>
#include <span>
#include <utility>

#include "kernels/pool_reductions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE::pool {

/// Calls `visit(first, count, shift)` for each run of windows that differ only by equal shifts.
HWY_INLINE void for_each_alike(std::span<const PoolSpan> spans, const auto& visit) {
  for (int64_t first = 0, end = 1; first < std::ssize(spans); first = end++) {
    const int64_t shift = end < std::ssize(spans) ? spans[end].first - spans[first].first : 0;
    while (end < std::ssize(spans) && alike(spans[end - 1], spans[end], shift)) ++end;
    visit(first, end - first, shift);
  }
}

template <class Reduction, class T = float>
class Unrolled {
  static_assert(!Reduction::indexed);

 public:
  static void run(const PoolTile& tile) {
    const PoolAxis& depth = tile.axes[0];
    const PoolAxis& height = tile.axes[1];
    const PoolAxis& width = tile.axes[2];
    for_each_alike(height.spans, [&](int64_t y, int64_t rows, int64_t row_shift) HWY_ATTR {
      for_each_alike(width.spans, [&](int64_t x, int64_t columns, int64_t column_shift) HWY_ATTR {
        Pass pass{
            .rows = {rows, row_shift * height.strides.source, height.strides.destination},
            .columns = {columns, column_shift * width.strides.source, width.strides.destination},
            .channels = tile.channels};
        if (pass.columns.source == pass.channels && pass.columns.destination == pass.channels) {
          pass.channels *= std::exchange(pass.columns.count, 1);
        }
        for (int64_t z = 0; z < std::ssize(depth.spans); ++z) {
          pass.destination = static_cast<T*>(tile.destination) + z * depth.strides.destination +
                             y * height.strides.destination + x * width.strides.destination;
          reduce(tile, depth.spans[z], height.spans[y], width.spans[x], pass);
        }
      });
    });
  }

 private:
  static constexpr int most_taps = max_taps_in_a_pass;

  struct Loop {
    int64_t count;
    int64_t source;
    int64_t destination;
  };

  struct Pass {
    Loop rows;
    Loop columns;
    int64_t channels;
    T* destination = nullptr;
    std::array<const T*, most_taps> taps{};  ///< Those of the first output.
    bool continues = false;                  ///< The destination holds the result of earlier taps.
    float divisor = 1;
  };

  static void reduce(const PoolTile& tile, const PoolSpan& slices, const PoolSpan& rows,
                     const PoolSpan& columns, Pass& pass) {
    static constexpr std::array sweeps{sweep<1>, sweep<2>, sweep<3>, sweep<4>,        sweep<5>,
                                       sweep<6>, sweep<7>, sweep<8>, sweep<most_taps>};
    const auto offset = [&](int axis, const PoolSpan& span, int64_t tap) {
      return (span.first + tap * tile.axes[axis].dilation) * tile.axes[axis].strides.source;
    };
    pass.continues = false;
    pass.divisor = 1;
    int count = 0;
    for (int64_t z = 0; z < slices.count; ++z) {
      for (int64_t y = 0; y < rows.count; ++y) {
        const T* const row =
            static_cast<const T*>(tile.source) + offset(0, slices, z) + offset(1, rows, y);
        for (int64_t x = 0; x < columns.count; ++x) {
          if (count == most_taps) {
            sweep<most_taps>(pass);
            pass.continues = true;
            count = 0;
          }
          pass.taps[count++] = row + offset(2, columns, x);
        }
      }
    }
    pass.divisor = slices.weight * rows.weight * columns.weight;
    sweeps[count - 1](pass);
  }

  template <int Taps>
  static HWY_NOINLINE HWY_FLATTEN void sweep(const Pass& pass) {
    // Vector stores may alias anything but local copies.
    const T* taps[Taps];
    unrolled<Taps>([&](int i) HWY_ATTR { taps[i] = pass.taps[i]; });
    T* const destination = pass.destination;
    const bool continues = pass.continues;
    const Vector divisor = floats(pass.divisor);
    const auto output = [&](int64_t from, T* to, auto used) HWY_ATTR {
      Vector total =
          combine_taps<Reduction, Taps>([&](int i) HWY_ATTR { return load(taps[i] + from, used); });
      if (continues) [[unlikely]] {
        total = Reduction::combine(total, load(to, used));
      }
      store_result<Reduction>(total, divisor, to, used);
    };
    const auto line = [&](const Loop loop, int64_t from, int64_t to, const auto& visit) HWY_ATTR {
      for (int64_t left = loop.count; left > 0; --left, to += loop.destination) {
        visit(from, destination + to);
        advance(from, loop.source);
      }
    };

    // Prefetchers follow an instruction whose address keeps to one stride, so the innermost loop
    // should not be a short one over a pixel's vectors. That costs most with many taps.
    constexpr int group = 4;
    const bool grouped = Taps == most_taps && pass.channels == group * lanes;
    const Loop vectors{pass.channels / lanes, lanes, lanes};
    const Loop outer = vectors.count <= 1 ? vectors : pass.columns;
    const Loop inner = vectors.count <= 1 ? pass.columns : vectors;
    const int64_t whole = vectors.count * lanes;
    const int64_t rest = pass.channels - whole;
    for (int64_t y = 0; y < pass.rows.count; ++y) {
      const int64_t source_row = y * pass.rows.source;
      const int64_t row = y * pass.rows.destination;
      if (grouped) {
        line(pass.columns, source_row, row, [&](int64_t from, T* to) HWY_ATTR {
          unrolled<group>([&](int i)
                              HWY_ATTR { output(from + i * lanes, to + i * lanes, Whole{}); });
        });
        continue;
      }
      for (int64_t i = 0; i < outer.count; ++i) {
        line(inner, source_row + i * outer.source, row + i * outer.destination,
             [&](int64_t from, T* to) HWY_ATTR { output(from, to, Whole{}); });
      }
      if (rest == 0) continue;
      line(pass.columns, source_row + whole, row + whole,
           [&](int64_t from, T* to) HWY_ATTR { output(from, to, rest); });
    }
  }
};

}  // namespace ranvier::kernels::HWY_NAMESPACE::pool
HWY_AFTER_NAMESPACE();

#endif
