#pragma once

#include <sstream>
#include <string>
#include <vector>

#include "input/reader.h"

namespace ranvier::bench {

/// The cases of a file that holds `text`.
inline std::vector<Case> read_cases(const std::string& text) {
  std::istringstream lines(text);
  return read_suite(lines, "file").cases;
}

inline Case read_case(const std::string& text) { return read_cases(text).at(0); }

}  // namespace ranvier::bench
