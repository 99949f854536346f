// Winograd's three transforms along one axis. Highway includes this once for each target.
//
// Each reads value i as `in(i)` and gives result i to `out(i, vector)`. The points are in the order
// 0, +p, -p, ..., infinity.

#if defined(RANVIER_KERNELS_WINOGRAD_AXIS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_WINOGRAD_AXIS_INL_H
#undef RANVIER_KERNELS_WINOGRAD_AXIS_INL_H
#else
#define RANVIER_KERNELS_WINOGRAD_AXIS_INL_H
#endif

#include "kernels/vector-inl.h"
#include "kernels/winograd_points.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

/// sum + factor * value, for a factor that is known at compile time.
HWY_INLINE Vector add_scaled(Vector sum, double factor, Vector value) {
  if (factor == 1) return hn::Add(sum, value);
  if (factor == -1) return hn::Sub(sum, value);
  return hn::MulAdd(hn::Set(Floats(), static_cast<float>(factor)), value, sum);
}

template <int Outputs, int Taps>
struct Axis {
  static constexpr int outputs = Outputs;
  static constexpr int taps = Taps;
  static constexpr int stride = 1;
  static constexpr int points = Outputs + Taps - 1;
  /// Points that between them take part of every tap.
  static constexpr int probes[] = {1};
  using Points = WinogradPoints<points>;

  static HWY_INLINE void inputs(const auto& in, const auto& out) {
    Vector values[points];
    unrolled<points>([&](int i) HWY_ATTR { values[i] = in(i); });
    // The monic polynomial without the pair `skipped`, on every second value from `first`.
    const auto evaluate = [&](auto skipped, int first) HWY_ATTR {
      constexpr int degree = Points::pairs - (skipped < 0 ? 0 : 1);
      constexpr auto polynomial = Points::vanishing(skipped);
      Vector sum = values[first + 2 * degree];
      unrolled<degree>(
          [&](int k) HWY_ATTR { sum = add_scaled(sum, polynomial[k], values[first + 2 * k]); });
      return sum;
    };
    out(0, evaluate(std::integral_constant<int, -1>(), 0));
    unrolled<Points::pairs>(
        [&](auto pair) HWY_ATTR { give_pair(pair, evaluate(pair, 2), evaluate(pair, 1), out); });
    out(points - 1, evaluate(std::integral_constant<int, -1>(), 1));
  }

  static HWY_INLINE void filters(const auto& in, const auto& out) {
    Vector values[taps];
    unrolled<taps>([&](int i) HWY_ATTR { values[i] = in(i); });
    out(0, values[0]);
    unrolled<Points::pairs>([&](auto pair) HWY_ATTR {
      Vector halves[2] = {values[0], values[1]};
      unrolled<taps - 2>([&](auto i) HWY_ATTR {
        constexpr double factor = Points::power(pair, 2 + i / 2 * 2);
        halves[i % 2] = add_scaled(halves[i % 2], factor, values[i + 2]);
      });
      give_pair(pair, halves[0], halves[1], out);
    });
    out(points - 1, values[taps - 1]);
  }

  static HWY_INLINE void results(const auto& in, const auto& out) {
    Vector halves[2][Points::pairs];
    unrolled<Points::pairs>([&](int pair) HWY_ATTR {
      const Vector plus = in(2 * pair + 1);
      const Vector minus = in(2 * pair + 2);
      halves[0][pair] = hn::Add(plus, minus);
      halves[1][pair] = hn::Sub(plus, minus);
    });
    unrolled<outputs>([&](auto i) HWY_ATTR {
      constexpr double first_factor = Points::weight(0) * Points::power(0, i);
      Vector sum = i == outputs - 1 ? add_scaled(in(points - 1), first_factor, halves[i % 2][0])
                                    : hn::Mul(hn::Set(Floats(), static_cast<float>(first_factor)),
                                              halves[i % 2][0]);
      unrolled<Points::pairs - 1>([&](auto before) HWY_ATTR {
        constexpr double factor = Points::weight(before + 1) * Points::power(before + 1, i);
        sum = add_scaled(sum, factor, halves[i % 2][before + 1]);
      });
      constexpr double zero_factor = Points::weight_at_zero();
      out(i, i == 0 ? add_scaled(sum, zero_factor, in(0)) : sum);
    });
  }

 private:
  static HWY_INLINE void give_pair(auto pair, Vector even, Vector odd, const auto& out) {
    constexpr double point = Points::power(pair, 1);
    out(2 * pair + 1, add_scaled(even, point, odd));
    out(2 * pair + 2, add_scaled(even, -point, odd));
  }
};

/// On the points 0, 1 and infinity.
template <>
struct Axis<2, 2> {
  static constexpr int outputs = 2;
  static constexpr int taps = 2;
  static constexpr int stride = 1;
  static constexpr int points = 3;
  static constexpr int probes[] = {1};

  static HWY_INLINE void inputs(const auto& in, const auto& out) {
    const Vector shared = in(1);
    out(0, hn::Sub(in(0), shared));
    out(1, shared);
    out(2, hn::Sub(in(2), shared));
  }
  static HWY_INLINE void filters(const auto& in, const auto& out) {
    out(0, in(0));
    out(1, hn::Add(in(0), in(1)));
    out(2, in(1));
  }
  static HWY_INLINE void results(const auto& in, const auto& out) {
    out(0, hn::Add(in(0), in(1)));
    out(1, hn::Add(in(2), in(1)));
  }
};

/// Three taps at stride 2, by phases. The outer two meet the even inputs, as F(2, 2) on three
/// points; the middle one meets the two odd inputs as they are. That is five products for six.
struct StridedAxis {
  static constexpr int outputs = 2;
  static constexpr int taps = 3;
  static constexpr int stride = 2;
  static constexpr int points = 5;
  static constexpr int probes[] = {1, 2};

  static HWY_INLINE void inputs(const auto& in, const auto& out) {
    const Vector shared = in(2);
    out(0, hn::Sub(in(0), shared));
    out(1, in(1));
    out(2, shared);
    out(3, in(3));
    out(4, hn::Sub(in(4), shared));
  }
  static HWY_INLINE void filters(const auto& in, const auto& out) {
    out(0, in(0));
    out(1, in(1));
    out(2, hn::Add(in(0), in(2)));
    out(3, in(1));
    out(4, in(2));
  }
  static HWY_INLINE void results(const auto& in, const auto& out) {
    out(0, hn::Add(hn::Add(in(0), in(2)), in(1)));
    out(1, hn::Add(hn::Add(in(4), in(2)), in(3)));
  }
};

template <>
struct Axis<1, 1> {
  static constexpr int outputs = 1;
  static constexpr int taps = 1;
  static constexpr int stride = 1;
  static constexpr int points = 1;
  static constexpr int probes[] = {0};

  static HWY_INLINE void inputs(const auto& in, const auto& out) { out(0, in(0)); }
  static HWY_INLINE void filters(const auto& in, const auto& out) { out(0, in(0)); }
  static HWY_INLINE void results(const auto& in, const auto& out) { out(0, in(0)); }
};

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
