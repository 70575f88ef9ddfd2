#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace sinkwell::python {

/// Releases the GIL while it lives.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  WithoutGil(WithoutGil&&) = delete;
  WithoutGil& operator=(WithoutGil&&) = delete;

  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // The interpreter is exiting, and ends this daemon thread by unwinding it. Out of a
      // destructor that would abort the process, so the thread sleeps until the process is gone.
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace sinkwell::python
