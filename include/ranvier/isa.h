#pragma once

#include <cstdint>
#include <string_view>

#include "ranvier/names.h"

namespace ranvier {

/// Instruction sets, in rising order within each architecture.
enum class Isa : std::uint8_t { baseline, avx2, avx512, avx512_bf16, neon, sve };

template <>
struct Names<Isa> {
  static constexpr std::string_view values[] = {"baseline",    "avx2", "avx512",
                                                "avx512_bf16", "neon", "sve"};
};

}  // namespace ranvier
