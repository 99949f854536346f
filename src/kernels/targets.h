#pragma once

// Which Highway targets a kernel file is compiled for, and the choice among them at run time.
// Include this before any of Highway's headers. A file is compiled only for the targets that change
// its code: it may first define RANVIER_EXTRA_TARGETS or RANVIER_SKIPPED_TARGETS.

#include <cstddef>

#include "ranvier/isa.h"

#ifndef RANVIER_EXTRA_TARGETS
#define RANVIER_EXTRA_TARGETS 0
#endif

#ifndef RANVIER_SKIPPED_TARGETS
#define RANVIER_SKIPPED_TARGETS 0
#endif

#define HWY_DISABLED_TARGETS                                                                    \
  (~(HWY_SSE2 | HWY_AVX2 | HWY_AVX3 | HWY_NEON_WITHOUT_AES | HWY_SVE | RANVIER_EXTRA_TARGETS) | \
   RANVIER_SKIPPED_TARGETS)

namespace ranvier::kernels {

/// The version for the best instruction set up to `isa`. `versions` follows `Isa`'s order, with
/// null where a target was not compiled; `lowest` is the one that the compiler's own flags allow.
template <class Function, std::size_t Count>
Function* choose(Isa isa, Function* lowest, Function* const (&versions)[Count]) {
  static_assert(Count == std::size(Names<Isa>::values));
  for (auto index = static_cast<int>(isa); index >= 0; --index) {
    if (versions[index] != nullptr) return versions[index];
  }
  return lowest;
}

}  // namespace ranvier::kernels

/// The version of `function`, which is defined in each HWY_NAMESPACE, to call for `isa`.
#define RANVIER_CHOOSE(isa, function)                                                            \
  ::ranvier::kernels::choose<decltype(HWY_STATIC_DISPATCH(function))>(                           \
      isa, &HWY_STATIC_DISPATCH(function),                                                       \
      {HWY_CHOOSE_SSE2(function), HWY_CHOOSE_AVX2(function), nullptr, HWY_CHOOSE_AVX3(function), \
       nullptr, HWY_CHOOSE_AVX3_ZEN4(function), nullptr, HWY_CHOOSE_NEON_WITHOUT_AES(function),  \
       nullptr, nullptr, HWY_CHOOSE_SVE(function)})
