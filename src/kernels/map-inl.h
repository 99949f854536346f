// The loop that turns a formula on vectors into a `MapKernel`, and the formulas that serve every
// type. For targets with a fixed vector length.

#if defined(RANVIER_KERNELS_MAP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_MAP_INL_H
#undef RANVIER_KERNELS_MAP_INL_H
#else
#define RANVIER_KERNELS_MAP_INL_H
#endif

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "kernels/map.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

/// A bool in memory, where it may hold any value.
using Byte = std::uint8_t;

template <class T>
using Lanes = hn::Vec<hn::ScalableTag<T>>;
template <class T>
using Flags = hn::Mask<hn::ScalableTag<T>>;

// Without masks, a part of a vector takes so much code that all kernels share one copy.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
#define RANVIER_PARTIAL HWY_INLINE
#else
#define RANVIER_PARTIAL HWY_NOINLINE
#endif

template <class D>
RANVIER_PARTIAL hn::Vec<D> read(D d, const hn::TFromD<D>* from, Index count) {
  return load_lanes(d, from, count);
}
template <class D>
HWY_INLINE hn::Vec<D> read(D d, const hn::TFromD<D>* from, Whole count) {
  return load_lanes(d, from, count);
}
template <class V>
RANVIER_PARTIAL void write(V value, hn::TFromV<V>* to, Index count) {
  store_lanes(value, hn::DFromV<V>(), to, count);
}
template <class V>
HWY_INLINE void write(V value, hn::TFromV<V>* to, Whole count) {
  store_lanes(value, hn::DFromV<V>(), to, count);
}

#undef RANVIER_PARTIAL

/// The `MapKernel` that applies `Formula` to vectors with as many lanes as `Lanes<T>`, after the
/// constants if it takes them. A `Result` of `Byte` is made from the formula's mask.
template <auto Formula, class T, class Result, class... Operands>
class MapLoop {
 public:
  static HWY_FLATTEN void run(const MapForm& form, const void* const* operands, void* result,
                              Index rows, Index columns) {
    run_with<false>(form, operands, result, rows, columns, std::index_sequence_for<Operands...>());
  }

  /// For the commonest formulas of two operands: a loop for each usual kind of broadcast.
  static HWY_FLATTEN void run_specialized(const MapForm& form, const void* const* operands,
                                          void* result, Index rows, Index columns) {
    run_with<true>(form, operands, result, rows, columns, std::index_sequence_for<Operands...>());
  }

 private:
  using D = hn::ScalableTag<T>;
  static constexpr Index lanes = hn::MaxLanes(D());

  template <class Element>
  struct Rows {
    const Element* data;
    Index stride;
    bool varies;

    HWY_INLINE auto at(Index column, auto count) const {
      const hn::Rebind<Element, D> d;
      const auto value = varies ? read(d, data + column, count) : hn::Set(d, *data);
      if constexpr (std::is_same_v<Element, Byte>) {
        return hn::Min(value, hn::Set(d, 1));
      } else {
        return value;
      }
    }
  };

  static HWY_INLINE auto apply(const MapConstants& constants, auto... values) {
    const auto formula = [&]() HWY_ATTR {
      if constexpr (requires { Formula(values...); }) {
        return Formula(values...);
      } else {
        return Formula(constants, values...);
      }
    };
    const auto y = formula();
    if constexpr (std::is_same_v<Result, float>) {
      return math::clamp(y, constants.lower, constants.upper);
    } else if constexpr (!std::is_same_v<decltype(y), const Flags<T>>) {
      return y;
    } else if constexpr (std::is_same_v<T, Byte>) {
      return hn::IfThenElseZero(y, hn::Set(D(), 1));
    } else {
      const hn::RebindToSigned<D> words;
      const hn::Rebind<std::int8_t, D> bytes;
      const auto flags = hn::DemoteMaskTo(bytes, words, hn::RebindMask(words, y));
      return hn::BitCast(hn::Rebind<Byte, D>(), hn::IfThenElseZero(flags, hn::Set(bytes, 1)));
    }
  }

  template <bool Specialized, std::size_t... I>
  static HWY_INLINE void run_with(const MapForm& form, const void* const* operands, void* result,
                                  Index rows, Index columns, std::index_sequence<I...> /*each*/) {
    // Vector stores may alias anything but a local copy.
    const MapConstants constants = form.constants;
    const Index stride = form.result_row_stride;
    auto* to = static_cast<Result*>(result);

    const auto short_rows = [&](Rows<Operands>... from) HWY_ATTR {
      for (; rows > 0; --rows, to += stride, ((from.data += from.stride), ...))
        write(apply(constants, from.at(0, columns)...), to, columns);
    };
    // The vectors at both ends overlap their neighbours, which costs less than masks. They are
    // read first and written last, so that this works in place.
    const auto long_rows = [&](Rows<Operands>... from) HWY_ATTR {
      const Index end = columns - lanes;
      const Index aligns = columns >= 8 * lanes ? lanes - 1 : 0;
      for (; rows > 0; --rows, to += stride, ((from.data += from.stride), ...)) {
        const auto first = apply(constants, from.at(0, Whole{})...);
        const auto last = apply(constants, from.at(end, Whole{})...);
        const auto place = static_cast<Index>(reinterpret_cast<std::uintptr_t>(to) / sizeof(*to));
        for (Index at = lanes - (place & aligns); at < end; at += lanes)
          write(apply(constants, from.at(at, Whole{})...), to + at, Whole{});
        write(last, to + end, Whole{});
        write(first, to, Whole{});
      }
    };
    const auto with = [&](const auto& loop, const auto& varies) HWY_ATTR {
      loop(Rows<Operands>{static_cast<const Operands*>(operands[I]), form.row_strides[I],
                          varies[I]}...);
    };

    if (columns <= lanes) {
      with(short_rows, form.varies);
    } else if (Specialized && form.varies[0] && form.varies[1]) {
      with(long_rows, decltype(form.varies){true, true});
    } else if (Specialized && form.varies[0]) {
      with(long_rows, decltype(form.varies){true, false});
    } else {
      with(long_rows, form.varies);
    }
  }
};

template <auto Formula, class T, class Result = T>
using UnaryLoop = MapLoop<Formula, T, Result, T>;
template <auto Formula, class T, class Result = T>
using BinaryLoop = MapLoop<Formula, T, Result, T, T>;

template <class T>
struct Common {
  using V = Lanes<T>;

  static HWY_INLINE Flags<T> eq(V a, V b) { return hn::Eq(a, b); }
  // Highway's `Ne` is false for NaN on some targets.
  static HWY_INLINE Flags<T> ne(V a, V b) { return hn::Not(hn::Eq(a, b)); }
  static HWY_INLINE Flags<T> lt(V a, V b) { return hn::Lt(a, b); }
  static HWY_INLINE Flags<T> le(V a, V b) { return hn::Le(a, b); }

  static HWY_INLINE V where(hn::Vec<hn::Rebind<Byte, hn::DFromV<V>>> condition, V yes, V no) {
    const hn::RebindToUnsigned<hn::DFromV<V>> words;
    if constexpr (std::is_same_v<T, Byte>) {
      return hn::IfThenElse(hn::Eq(condition, hn::Zero(words)), no, yes);
    } else {
      const auto is_false = hn::Eq(hn::PromoteTo(words, condition), hn::Zero(words));
      return hn::IfThenElse(hn::RebindMask(hn::DFromV<V>(), is_false), no, yes);
    }
  }

  static MapKernel find(MapFunction function) {
    switch (function) {
      case MapFunction::eq: return BinaryLoop<eq, T, Byte>::run;
      case MapFunction::ne: return BinaryLoop<ne, T, Byte>::run;
      case MapFunction::lt: return BinaryLoop<lt, T, Byte>::run;
      case MapFunction::le: return BinaryLoop<le, T, Byte>::run;
      case MapFunction::where: return MapLoop<where, T, T, Byte, T, T>::run;
      default: return nullptr;
    }
  }
};

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
