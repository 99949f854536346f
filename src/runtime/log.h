#pragma once

#include <cstdio>
#include <string>

#include "core/message.h"

namespace ranvier::runtime {

/// One line of the verbose log, in one write, so that threads do not interleave.
template <class... Parts>
[[gnu::cold, gnu::noinline]] void log(const Parts&... parts) {
  static_cast<void>(std::fputs(concatenate("ranvier: ", parts..., "\n").c_str(), stderr));
}

}  // namespace ranvier::runtime
