#pragma once

#include <cstdint>
#include <string_view>

#include "ranvier/names.h"

namespace ranvier {

/// Instruction sets, in rising order within each architecture. A CPU may lack one below its best.
enum class Isa : std::uint8_t {
  baseline,
  avx2,
  avx2_vnni,
  avx512,
  avx512_vnni,
  avx512_bf16,
  amx,
  neon,
  neon_dot,
  neon_i8mm,
  sve,
};

template <>
struct Names<Isa> {
  static constexpr std::string_view values[] = {"baseline",    "avx2",        "avx2_vnni", "avx512",
                                                "avx512_vnni", "avx512_bf16", "amx",       "neon",
                                                "neon_dot",    "neon_i8mm",   "sve"};
};

/// Some levels add only products of narrow types. This is the one that does all else for them.
constexpr Isa base_of(Isa isa) {
  switch (isa) {
    case Isa::avx2_vnni: return Isa::avx2;
    case Isa::avx512_vnni: return Isa::avx512;
    case Isa::amx: return Isa::avx512_bf16;
    case Isa::neon_dot:
    case Isa::neon_i8mm: return Isa::neon;
    default: return isa;
  }
}

}  // namespace ranvier
