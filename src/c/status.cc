#include "status.h"

#include <array>
#include <cstdio>
#include <new>
#include <stdexcept>

namespace ranvier::c {
namespace {

// Fixed, so that a lack of memory can be reported. It holds the list of all operators.
thread_local std::array<char, 4096> last_error;

ranvier_status status_of(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::type: return RANVIER_BAD_TYPE;
    case Error::Kind::device: return RANVIER_DEVICE_ERROR;
    default: return RANVIER_BAD_VALUE;
  }
}

}  // namespace

ranvier_status report_failure(const char* function) noexcept {
  const auto report = [&](ranvier_status status, const char* message) {
    std::snprintf(last_error.data(), last_error.size(), "%s: %s", function, message);
    return status;
  };
  try {
    throw;
  } catch (const Error& error) {
    return report(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return report(RANVIER_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(RANVIER_OTHER_ERROR, error.what());
  } catch (...) {
    return report(RANVIER_OTHER_ERROR, "a callback threw an exception");
  }
}

void refuse(std::string_view argument, std::string_view reason, Error::Kind kind) {
  throw Error(std::string(argument).append(" ").append(reason), kind);
}

Dims dims_of(std::span<const std::int64_t> values, std::string_view argument) {
  if (values.size() > max_rank) {
    refuse(argument, "has " + std::to_string(values.size()) + " values; the limit is " +
                         std::to_string(max_rank));
  }
  return {values.begin(), values.end()};
}

void check_output_count(std::size_t given, std::size_t actual) {
  if (given != actual)
    refuse("output_count", "is " + std::to_string(given) + ", not " + std::to_string(actual));
}

}  // namespace ranvier::c

const char* ranvier_last_error() { return ranvier::c::last_error.data(); }
