// Any text is a list of problems that can be planned, or an `Error`.

#include <cstddef>
#include <cstdint>
#include <sstream>
#include <string>

#include "input/reader.h"
#include "ranvier/error.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::istringstream lines(std::string(data, data + size));
  try {
    ranvier::bench::read_suite(lines, "fuzz");
  } catch (const ranvier::Error&) {
    return 0;
  }
  return 0;
}
