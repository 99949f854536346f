#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "input/modifiers.h"
#include "measure/runner.h"

namespace ranvier::bench {

struct Request {
  std::vector<std::string> problems;
  std::string match;
  Modifiers modifiers;
  Method method;
  Restrictions restrictions;
  std::optional<Backend> backend;
  bool tune = false;
  int random_count = 0;
  std::uint64_t seed = 1;
  bool overhead = false;
  bool json = false;
};

/// Gives nothing if it printed the help or the version. Throws for bad arguments.
std::optional<Request> parse_command_line(int argc, const char* const* argv);

}  // namespace ranvier::bench
