#pragma once

// What tests see and change of the process as a whole.

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>

#include "ranvier/settings.h"

namespace ranvier::test {

/// Puts the settings back when its scope ends.
class SavedSettings {
 public:
  SavedSettings() = default;
  SavedSettings(const SavedSettings&) = delete;
  SavedSettings& operator=(const SavedSettings&) = delete;
  ~SavedSettings();

 private:
  int threads_ = num_threads();
  Isa isa_ = isa();
  Backend backend_ = backend();
  Tuning tuning_ = tuning();
  Algorithm algorithm_ = algorithm();
  std::size_t cache_bytes_ = cache_bytes();
  Verbosity verbosity_ = verbose();
};

/// Whether `body` meets its expectations in a forked child, within a minute.
testing::AssertionResult passes_in_child(const std::function<void()>& body);

/// How often any thread allocates while `body` runs.
std::int64_t allocations_during(const std::function<void()>& body);

/// Lets `spared` allocations succeed while `body` runs, and makes the next `count` throw. Returns
/// whether any did. Neither this nor `live_allocations` works under a sanitizer.
bool with_failing_allocations(std::int64_t spared, std::int64_t count,
                              const std::function<void()>& body);
std::int64_t live_allocations();

std::int64_t resident_bytes();

/// Sanitizers bring an allocator of their own, which holds on to freed memory.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define RANVIER_SANITIZED 1
#else
#define RANVIER_SANITIZED 0
#endif

}  // namespace ranvier::test
