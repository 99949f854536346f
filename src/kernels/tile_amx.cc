// AMX's instructions, and the choice of its tile.

#include "kernels/tile_amx.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <atomic>

#include "kernels/amx_product.h"
#include "runtime/amx.h"

namespace ranvier::kernels {
namespace {

/// GCC's intrinsics do not tell it which memory these read.
struct AmxUnit {
  static void configure(const AmxConfiguration& configuration) {
    asm volatile("ldtilecfg %0" : : "m"(configuration));
  }

  static void release() { asm volatile("tilerelease"); }

  template <int Register>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Register));
  }

  template <int Register>
  static void load(const void* from, Index stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2"
                 :
                 : "r"(from), "r"(stride), "i"(Register)
                 : "memory");
  }

  template <int Register>
  static void store(void* to, Index stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)"
                 :
                 : "r"(to), "r"(stride), "i"(Register)
                 : "memory");
  }

  template <int Sums, int A, int B>
  static void add_pairs() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(A), "i"(B));
  }

  /// A is unsigned, and B signed.
  template <int Sums, int A, int B>
  static void add_bytes() {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(A), "i"(B));
  }
};

constinit std::atomic<const AmxKernels*> amx_substitute = nullptr;

}  // namespace

[[gnu::target("avx512f")]] void gather_steps(const std::byte* from, std::span<const Index> rows,
                                             Index steps, std::byte* to, Index stride) {
  const Index whole = steps / amx_side * amx_side * step_bytes;
  const auto rest = static_cast<__mmask16>((1U << static_cast<unsigned>(steps % amx_side)) - 1);
  for (const Index row : rows) {
    for (Index at = 0; at < whole; at += amx_side * step_bytes)
      _mm512_storeu_si512(to + at, _mm512_loadu_si512(from + row + at));
    if (rest != 0)
      _mm512_mask_storeu_epi32(to + whole, rest,
                               _mm512_maskz_loadu_epi32(rest, from + row + whole));
    to += stride;
  }
}

void substitute_amx(const AmxKernels* kernels) { amx_substitute = kernels; }

Tile on_amx(Isa isa, const Tile& vectors) {
  const AmxKernels* kernels = isa >= Isa::avx512_bf16 ? amx_substitute.load() : nullptr;
  if (kernels == nullptr && isa == Isa::amx && runtime::may_use_amx())
    kernels = &amx_kernels<AmxUnit>;
  // A build without AVX-512's kernels has narrower panels.
  if (kernels == nullptr || vectors.lanes != amx_side) return vectors;
  Tile tile = vectors;
  tile.run = vectors.multiplies_bytes() ? kernels->bytes : kernels->pairs;
  tile.max_rows = amx_side;
  tile.rounds_to = DataType::none;
  return tile;
}

}  // namespace ranvier::kernels

#endif
