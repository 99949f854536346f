#include "kernels/copy.h"

#include "kernels/copy_integers.h"

// A transpose keeps an array of vectors, which SVE does not allow. NEON's version serves it.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cc"
#include <hwy/foreach_target.h>

#include <type_traits>

#include "kernels/copy_rows-inl.h"
#include "kernels/transpose-inl.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

template <class From, class To>
void copy(const Stack& stack) {
  const Plane& plane = stack.first;
  PlaneKernel kernel = copy_scattered<From, To>;
  if (plane.destination_column_stride == 1) {
    if (plane.source_column_stride == 1) {
      const bool floats = std::is_same_v<From, float> && std::is_same_v<To, float>;
      if (floats && is_periodic(plane)) {
        copy_periodic(stack);
      } else {
        copy_runs<From, To>(stack);
      }
      return;
    }
    if (plane.source_column_stride == 0) {
      kernel = copy_broadcast<From, To>;
    } else if (plane.source_row_stride == 1) {
      kernel = std::is_same_v<From, To> ? find_interleaved<From>(plane) : nullptr;
      if (kernel == nullptr) {
        copy_transposed<From, To>(stack);
        return;
      }
    } else if (std::is_same_v<From, float> && plane.source_column_stride == 2) {
      kernel = copy_alternate<To>;
    }
  }
  for_each_plane<From, To>(stack, kernel);
}

/// From one 16-bit type to the other. Transposing at the same time is too rare to repay its code.
template <class From, class To>
void copy_between_narrow(const Stack& stack) {
  if (stack.first.destination_column_stride == 1 && stack.first.source_column_stride == 1) {
    copy_runs<From, To>(stack);
  } else {
    for_each_plane<From, To>(stack, copy_scattered<From, To>);
  }
}

template <bool Multiplies>
HWY_FLATTEN void combine(const Plane& given, float scale) {
  const Plane plane = given;
  const Vector factor = hn::Set(Floats(), scale);
  const auto apply = [&](Vector operand, float* to, auto count) HWY_ATTR {
    const Vector value = load(to, count);
    store(Multiplies ? hn::Mul(value, operand) : hn::MulAdd(operand, factor, value), to, count);
  };
  for_each_row<float, float>(plane, [&](const float* from, float* to) HWY_ATTR {
    if (plane.source_column_stride == 0) {
      const Vector operand = hn::Set(Floats(), *from);
      for_each_vector(plane.columns,
                      [&](Index at, auto count) HWY_ATTR { apply(operand, to + at, count); });
    } else {
      for_each_vector(plane.columns, [&](Index at, auto count) HWY_ATTR {
        apply(load(from + at, count), to + at, count);
      });
    }
  });
}

CopyKernel find_copy(DataType source, DataType destination) {
  return with_float_type(source, [&]<class From>(From) {
    return with_float_type(destination, []<class To>(To) -> CopyKernel {
      if constexpr (std::is_same_v<From, To>) {
        return copy<Carrier<From>, Carrier<To>>;
      } else if constexpr (NarrowFloat<From> && NarrowFloat<To>) {
        return copy_between_narrow<From, To>;
      } else {
        return copy<From, To>;
      }
    });
  });
}

CombineKernel find_combine(StepKind kind) {
  return kind == StepKind::mul ? combine<true> : combine<false>;
}

int count_lanes() { return fixed_lanes; }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

CopyKernel copy_kernel(Isa isa, DataType source, DataType destination) {
  if (source == DataType::int32 && destination == source) source = destination = DataType::float32;
  for (const DataType type : {source, destination}) {
    if (type != DataType::float32 && type != DataType::bfloat16 && type != DataType::float16)
      return integer_copy_kernel(isa, source, destination);
  }
  return RANVIER_CHOOSE(isa, find_copy)(source, destination);
}

CombineKernel combine_kernel(Isa isa, StepKind kind) {
  return RANVIER_CHOOSE(isa, find_combine)(kind);
}

int copy_lanes(Isa isa) { return RANVIER_CHOOSE(isa, count_lanes)(); }

}  // namespace ranvier::kernels
#endif
