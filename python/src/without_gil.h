#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include "thread_count.h"

namespace ranvier::python {

/// Settles the count of threads, and then releases the GIL while it lives.
class WithoutGil {
 public:
  WithoutGil() {
    follow_data_loader();
    state_ = PyEval_SaveThread();  // NOLINT(*-prefer-member-initializer): that needs the GIL.
  }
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
  PyThreadState* state_ = nullptr;
};

}  // namespace ranvier::python
