#pragma once

// The element types on the GPU, and packs of them that move in one instruction.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "backends/cuda/kernels/addressing.h"

#define RANVIER_DEVICE __device__ __forceinline__

namespace ranvier::backends::cuda {

using Bool = std::uint8_t;

template <class T>
RANVIER_DEVICE float widen(T value) {
  if constexpr (std::is_same_v<T, Bool>) return value != 0 ? 1.0F : 0.0F;
  return static_cast<float>(value);
}

template <class T>
RANVIER_DEVICE T narrow(float value) {
  if constexpr (std::is_same_v<T, Bool>) return value != 0;
  return static_cast<T>(value);
}

/// Calls `visit` with a value of the C++ type for a floating-point `type`.
#pragma nv_exec_check_disable
template <class Visit>
__host__ RANVIER_DEVICE auto with_floating(DataType type, const Visit& visit) {
  if (type == DataType::float32) return visit(float{});
  if (type == DataType::float16) return visit(__half{});
  return visit(__nv_bfloat16{});
}

/// The same, for bool too.
template <class Visit>
RANVIER_DEVICE auto with_type(DataType type, const Visit& visit) {
  if (type == DataType::boolean) return visit(Bool{});
  return with_floating(type, visit);
}

RANVIER_DEVICE float load_element(const void* data, DataType type, Index offset) {
  return with_type(type, [&]<class T>(T) { return widen(static_cast<const T*>(data)[offset]); });
}

RANVIER_DEVICE void store_element(void* data, DataType type, Index offset, float value) {
  with_type(type, [&]<class T>(T) { static_cast<T*>(data)[offset] = narrow<T>(value); });
}

/// `Count` elements, held as whole words so that each takes no more of a register than its size.
template <class T, int Count>
struct alignas(sizeof(T) * Count < vector_bytes ? sizeof(T) * Count : vector_bytes) Pack {
  static constexpr int per_word = 4 / sizeof(T);
  static constexpr int bits = 8 * sizeof(T);

  std::uint32_t words[Count / per_word];

  RANVIER_DEVICE float operator[](int index) const {
    const std::uint32_t word = words[index / per_word];
    if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      return __uint_as_float(index % 2 == 0 ? word << 16 : word & 0xFFFF'0000U);
    } else {
      return widen(element(index));
    }
  }

  RANVIER_DEVICE T element(int index) const {
    const std::uint32_t word = words[index / per_word] >> (index % per_word * bits);
    T result;
    memcpy(static_cast<void*>(&result), &word, sizeof(T));
    return result;
  }

  /// Of `element(i)` for each i, which has the type `T`.
  template <class Element>
  static RANVIER_DEVICE Pack gathered(const Element& element) {
    Pack pack{};
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const T value = element(i);
      std::uint32_t word = 0;
      memcpy(&word, &value, sizeof(T));
      pack.words[i / per_word] |= word << (i % per_word * bits);
    }
    return pack;
  }

  static RANVIER_DEVICE Pack rounded(const float* values) {
    if constexpr (per_word == 2) {
      Pack pack;
#pragma unroll
      for (int i = 0; i < Count / 2; ++i) {
        const auto pair = round_pair(values[2 * i], values[2 * i + 1]);
        memcpy(&pack.words[i], &pair, sizeof(pair));
      }
      return pack;
    } else {
      return gathered([&](int i) { return narrow<T>(values[i]); });
    }
  }

  static RANVIER_DEVICE Pack load(const T* from) { return *reinterpret_cast<const Pack*>(from); }
  RANVIER_DEVICE void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }

 private:
  /// One instruction, where two conversions would each take as long.
  static RANVIER_DEVICE auto round_pair(float first, float second) {
    if constexpr (std::is_same_v<T, __half>) {
      return __floats2half2_rn(first, second);
    } else {
      return __floats2bfloat162_rn(first, second);
    }
  }
};

/// Calls `visit(i)` for i in [0, Count), unrolled, so that arrays that it indexes stay in
/// registers.
template <int Count, class Visit>
RANVIER_DEVICE void unrolled(const Visit& visit) {
#pragma unroll
  for (int i = 0; i < Count; ++i) visit(i);
}

}  // namespace ranvier::backends::cuda
