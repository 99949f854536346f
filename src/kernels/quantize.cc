#include "kernels/quantize.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // Its vectors cannot be members. NEON's version serves it.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize.cc"
#include <hwy/foreach_target.h>

#include <cstdint>
#include <type_traits>

#include "kernels/copy_rows-inl.h"
#include "kernels/requantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

using Words = hn::RebindToUnsigned<Floats>;
using LaneBytes = hn::Rebind<std::uint8_t, Floats>;

/// Floats near this are whole numbers, so adding it rounds, and leaves the result in the low bits.
/// A float is "lifted" once it has been added.
constexpr float lift = 0x1.8p23F;

HWY_INLINE float lowest_of(DataType type) { return type == DataType::int8 ? -128.0F : 0.0F; }

class Quantizer {
 public:
  HWY_INLINE explicit Quantizer(DataType type)
      : lowest_(math::real(lift + lowest_of(type))),
        highest_(math::real(lift + lowest_of(type) + 255)) {}

  /// The zero point comes after rounding, or an odd one would send ties the wrong way.
  HWY_INLINE Vector lifted(Vector x, Vector scale, Vector zero_point) const {
    const Vector rounded = math::add(hn::Div(x, scale), lift);
    // On x86 and on Arm, this maximum drops a NaN.
    return hn::Min(hn::Max(hn::Add(rounded, zero_point), lowest_), highest_);
  }

 private:
  Vector lowest_;
  Vector highest_;
};

HWY_INLINE void store_lifted(Vector lifted, std::uint8_t* to, auto count) {
  store_lanes(hn::TruncateTo(LaneBytes(), hn::BitCast(Words(), lifted)), LaneBytes(), to, count);
}

/// Turns bytes of either sign into floats with one logical operation: an int8 is raised by 128,
/// and put in the low bits of `lift`.
class Dequantizer {
 public:
  HWY_INLINE explicit Dequantizer(DataType type)
      : pattern_(hn::Or(hn::BitCast(Words(), math::real(lift)),
                        hn::Set(Words(), type == DataType::int8 ? 0x80 : 0))),
        zero_(math::real(lift - lowest_of(type))) {}

  HWY_INLINE Vector operator()(hn::Vec<LaneBytes> bytes, Vector scale, Vector zero_point) const {
    const Vector lifted = hn::BitCast(Floats(), hn::Xor(hn::PromoteTo(Words(), bytes), pattern_));
    return hn::Mul(hn::Sub(lifted, hn::Add(zero_, zero_point)), scale);
  }

 private:
  hn::Vec<Words> pattern_;
  Vector zero_;
};

/// A `Dequantizer` for one scale and zero point.
class ByteReader {
 public:
  HWY_INLINE explicit ByteReader(const Quantization& of)
      : dequantize_(of.dtype),
        scale_(math::real(of.scale)),
        zero_point_(math::real(of.zero_point)) {}

  HWY_INLINE Vector each(const std::uint8_t* from, auto count) const {
    return dequantize_(load_lanes(LaneBytes(), from, count), scale_, zero_point_);
  }
  HWY_INLINE Vector repeated(std::uint8_t value) const {
    return dequantize_(hn::Set(LaneBytes(), value), scale_, zero_point_);
  }

 private:
  Dequantizer dequantize_;
  Vector scale_;
  Vector zero_point_;
};

/// Calls `body(from, to, count, scale, zero_point)` for each vector of a plane.
template <class From, class To, class Body>
HWY_INLINE void for_each_scaled(const Plane plane, const Scaling scaling, const Body& body) {
  Index first = 0;
  for_each_row<From, To>(plane, [&](const From* from, To* to) HWY_ATTR {
    const float* const scales = scaling.scales + first;
    const float* const zero_points = scaling.zero_points + first;
    first += scaling.row_stride;
    if (scaling.column_stride == 1) {
      for_each_vector(plane.columns, [&](Index at, auto count) HWY_ATTR {
        body(from + at, to + at, count, load(scales + at, count), load(zero_points + at, count));
      });
      return;
    }
    const Vector scale = math::real(*scales);
    const Vector zero_point = math::real(*zero_points);
    for_each_vector(plane.columns, [&](Index at, auto count) HWY_ATTR {
      body(from + at, to + at, count, scale, zero_point);
    });
  });
}

HWY_FLATTEN void quantize(const Plane& plane, const Scaling& scaling) {
  const Quantizer quantizer(scaling.type);
  for_each_scaled<float, std::uint8_t>(
      plane, scaling,
      [&](const float* from, std::uint8_t* to, auto count, Vector scale, Vector zero)
          HWY_ATTR { store_lifted(quantizer.lifted(load(from, count), scale, zero), to, count); });
}

HWY_FLATTEN void dequantize(const Plane& plane, const Scaling& scaling) {
  const Dequantizer dequantizer(scaling.type);
  for_each_scaled<std::uint8_t, float>(
      plane, scaling,
      [&](const std::uint8_t* from, float* to, auto count, Vector scale, Vector zero) HWY_ATTR {
        store(dequantizer(load_lanes(LaneBytes(), from, count), scale, zero), to, count);
      });
}

HWY_FLATTEN void dequantize_floats(const Plane& plane, const Scaling& scaling) {
  for_each_scaled<float, float>(
      plane, scaling,
      [&](const float* from, float* to, auto count, Vector scale, Vector zero)
          HWY_ATTR { store(hn::Mul(hn::Sub(load(from, count), zero), scale), to, count); });
}

HWY_FLATTEN void round_floats(const Plane& given, const Quantization& to_integers,
                              const Quantization& back) {
  const Plane plane = given;
  const Quantizer quantizer(to_integers.dtype);
  const Vector scale = math::real(to_integers.scale);
  const Vector zero_point = math::real(to_integers.zero_point);
  const Vector back_scale = math::real(back.scale);
  const Vector back_zero = math::add(back.zero_point, lift);
  for_each_row<float, float>(plane, [&](const float* from, float* to) HWY_ATTR {
    for_each_vector(plane.columns, [&](Index at, auto count) HWY_ATTR {
      const Vector lifted = quantizer.lifted(load(from + at, count), scale, zero_point);
      store(hn::Mul(hn::Sub(lifted, back_zero), back_scale), to + at, count);
    });
  });
}

template <bool Multiplies>
HWY_INLINE Vector sum_or_product(Vector a, Vector b) {
  return Multiplies ? hn::Mul(a, b) : hn::Add(a, b);
}

template <bool Multiplies>
HWY_FLATTEN void combine_bytes(const Plane& given, const Quantization& of_source) {
  const Plane plane = given;
  const ByteReader source(of_source);
  for_each_row<std::uint8_t, float>(plane, [&](const std::uint8_t* from, float* to) HWY_ATTR {
    for_each_vector(plane.columns, [&](Index at, auto count) HWY_ATTR {
      store(sum_or_product<Multiplies>(load(to + at, count), source.each(from + at, count)),
            to + at, count);
    });
  });
}

template <bool Multiplies>
HWY_FLATTEN void compute_bytes(const Plane plane, const ByteOperand given,
                               const ByteArithmetic& how) {
  const ByteReader source(how.source);
  const ByteReader operand(how.operand);
  const Quantization result = how.destination;
  const Vector scale = math::real(result.scale);
  // Quantizing keeps the order, so a clamp before it is only a narrower range.
  const float lowest = lowest_of(result.dtype) - static_cast<float>(result.zero_point);
  const float lower = std::clamp(how.lower / result.scale, lowest, lowest + 255);
  const float upper = std::clamp(how.upper / result.scale, lowest, lowest + 255);
  const auto zero_point = static_cast<std::uint8_t>(result.zero_point);
  Index first = 0;
  using Byte = std::uint8_t;
  for_each_row<Byte, Byte>(plane, [&](const Byte* from, Byte* to) HWY_ATTR {
    const Byte* const others = static_cast<const Byte*>(given.data) + first;
    first += given.row_stride;
    const Vector repeated = operand.repeated(*others);
    // One vector's steps wait for each other, so several take each step together.
    const auto compute = [&](auto vectors, Index at, auto count) HWY_ATTR {
      std::array<Vector, vectors> values;         // NOLINT(*-member-init)
      std::array<hn::Vec<Sums>, vectors> levels;  // NOLINT(*-member-init)
      unrolled<vectors>([&](int i) HWY_ATTR {
        values[i] = given.column_stride == 1 ? operand.each(others + at + i * float_lanes(), count)
                                             : repeated;
      });
      unrolled<vectors>([&](int i) HWY_ATTR {
        values[i] = sum_or_product<Multiplies>(source.each(from + at + i * float_lanes(), count),
                                               values[i]);
      });
      unrolled<vectors>([&](int i) HWY_ATTR {
        levels[i] = level_between(hn::Div(values[i], scale), lower, upper);
      });
      store_levels(levels, zero_point, to + at, count);
    };
    Index done = 0;
    for (; done + 4 * float_lanes() <= plane.columns; done += 4 * float_lanes())
      compute(std::integral_constant<std::size_t, 4>(), done, Whole{});
    for (; done < plane.columns; done += float_lanes())
      compute(std::integral_constant<std::size_t, 1>(), done,
              std::min(float_lanes(), plane.columns - done));
  });
}

void byte_arithmetic(const Plane& plane, const ByteOperand& operand, const ByteArithmetic& how) {
  (how.multiplies ? compute_bytes<true> : compute_bytes<false>)(plane, operand, how);
}

HWY_FLATTEN FloatRange float_range(const Plane& plane) {
  const hn::RebindToSigned<Floats> ints;
  auto high = hn::Set(ints, FloatRange().high_bits);
  auto low = hn::Set(Words(), FloatRange().low_bits);
  for (Index row = 0; row < plane.rows; ++row) {
    const float* const from =
        static_cast<const float*>(plane.source) + row * plane.source_row_stride;
    // Pairs halve the chain that each maximum waits on.
    const auto include = [&](Vector a, Vector b) HWY_ATTR {
      high = hn::Max(high, hn::Max(hn::BitCast(ints, a), hn::BitCast(ints, b)));
      low = hn::Max(low, hn::Max(hn::BitCast(Words(), a), hn::BitCast(Words(), b)));
    };
    constexpr Index pair = Index{2} * fixed_lanes;
    Index done = 0;
    for (; done + pair <= plane.columns; done += pair)
      include(load(from + done), load(from + done + fixed_lanes));
    for_each_vector(plane.columns - done, [&](Index at, auto count) HWY_ATTR {
      const Vector rest = load(from + done + at, count);
      include(rest, rest);
    });
  }
  return {hn::ReduceMax(ints, high), hn::ReduceMax(Words(), low)};
}

const QuantizeKernels& list_quantize_kernels() {
  static constexpr QuantizeKernels all{.quantize = quantize,
                                       .dequantize = dequantize,
                                       .dequantize_floats = dequantize_floats,
                                       .round = round_floats,
                                       .add = combine_bytes<false>,
                                       .multiply = combine_bytes<true>,
                                       .arithmetic = byte_arithmetic,
                                       .range = float_range};
  return all;
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

const QuantizeKernels& quantize_kernels(Isa isa) {
  return RANVIER_CHOOSE(isa, list_quantize_kernels)();
}

}  // namespace ranvier::kernels
#endif
