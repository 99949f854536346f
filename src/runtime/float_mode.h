#pragma once

#include <cfenv>

namespace ranvier::runtime {

/// This thread's rounding direction, flush-to-zero setting and traps.
inline femode_t current_mode() {
  femode_t mode{};
  fegetmode(&mode);
  return mode;
}

/// Puts this thread in another floating-point mode for a while.
class BorrowedMode {
 public:
  /// `mode` may be `FE_DFL_MODE`.
  explicit BorrowedMode(const femode_t* mode) { fesetmode(mode); }
  BorrowedMode(const BorrowedMode&) = delete;
  BorrowedMode& operator=(const BorrowedMode&) = delete;
  ~BorrowedMode() { fesetmode(&own_); }

 private:
  femode_t own_ = current_mode();
};

}  // namespace ranvier::runtime
