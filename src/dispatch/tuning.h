#pragma once

#include <span>
#include <string_view>

#include "dispatch/program.h"

namespace ranvier::dispatch {

/// Which of `candidates` runs `problem` fastest, on tensors of its own. The plan cache keeps the
/// answer, so the same question is timed once.
std::string_view fastest(const Problem& problem, std::span<const std::string_view> candidates,
                         const Preferences& preferences);

}  // namespace ranvier::dispatch
