#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "support/draw/draw.h"

namespace ranvier::test::fuzz {

/// Each seed belongs to one of them.
enum class Fuzzer : std::uint8_t { operators, graphs };

/// Calls `check` for the fuzzer's share of RANVIER_FUZZ_COUNT seeds from RANVIER_FUZZ_FIRST, each
/// on an instruction set of its own. It returns false if an empty tensor was refused. Any failure,
/// exception or crash prints the command that replays it.
void for_each_seed(Fuzzer fuzzer, const std::function<bool(Draw& draw)>& check);

/// Adds a line to what a failure of the current seed prints.
void note(const std::string& line);

}  // namespace ranvier::test::fuzz
