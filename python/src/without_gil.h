#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace ranvier::python {

/// Releases the GIL while it lives.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // Before 3.14, an exiting Python ends a daemon thread here by unwinding it, which would
      // abort the process. Later versions park the thread, and so does this.
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace ranvier::python
