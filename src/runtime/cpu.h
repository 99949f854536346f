#pragma once

#include <optional>
#include <string>

#include "core/integer.h"
#include "ranvier/isa.h"

namespace ranvier::runtime {

/// What a plan may know about the machine. The number of threads is not part of it, so that bits
/// cannot depend on that.
struct Cpu {
  Isa isa;
  Index l1_bytes;  ///< One core's data cache.
  Index l2_bytes;
};

/// The size of the first CPU's data cache at `level`, if Linux lists it. Tests move the `root`.
std::optional<Index> listed_cache_bytes(int level, const std::string& root = "");

/// The highest instruction set of this CPU, but NEON where SVE's vectors are no longer.
Isa default_isa();

/// The best instruction set of this CPU up to `cap`. Another architecture's cap caps nothing.
Isa best_isa(Isa cap);

/// This machine, held to `isa`.
Cpu detect_cpu(Isa isa);

}  // namespace ranvier::runtime
