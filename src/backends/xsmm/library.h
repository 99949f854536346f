#pragma once

#include <libxsmm.h>

#include "ranvier/settings.h"

namespace ranvier::backends::xsmm {

/// The little of LIBXSMM that is used: its generator, without its registry of kernels, which is
/// finite, takes locks, frees nothing, and knows one instruction set for the whole process.
struct Library {
  Library();

  /// LIBXSMM's number for the best instruction set that both it and `isa` allow, or 0.
  int target(Isa isa) const;

  decltype(&libxsmm_gemm_descriptor_init_brgemm) describe = nullptr;
  decltype(&libxsmm_generator_gemm_kernel) generate = nullptr;
  int best_target = 0;
};

/// Loads it at the first call. It is not linked, because merely loading it sets signal handlers.
const Library& library();

}  // namespace ranvier::backends::xsmm
