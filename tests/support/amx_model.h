#pragma once

#include "kernels/tile_amx.h"

namespace ranvier::test {

/// While one lives, plans for `avx512_bf16` run AMX's loops on a model of its instructions, written
/// from their descriptions in Intel's manual. It aborts where a CPU would fault. x86-64 only.
class AmxModel {
 public:
  AmxModel();
  AmxModel(const AmxModel&) = delete;
  AmxModel& operator=(const AmxModel&) = delete;
  ~AmxModel();

  /// The instructions that have multiplied since it was made.
  static Index products();
  /// Whether every thread has released its registers.
  static bool is_released();
};

}  // namespace ranvier::test
