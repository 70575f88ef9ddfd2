#pragma once

#include <nanobind/nanobind.h>
#include <pthread.h>

#include <chrono>
#include <ctime>

namespace sinkwell::python {

/// Lets Ctrl-C cancel a long call, without making a short one wait for the GIL.
class SignalPoll {
 public:
  /// Call it once, with the GIL.
  static void find_main_thread() {
    const nanobind::object main = nanobind::module_::import_("threading").attr("main_thread")();
    main_thread = nanobind::cast<unsigned long>(main.attr("ident"));
    // Whichever thread forks is the child's main one.
    pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
  }

  void operator()() {
    if (now() < due_) return;
    // Only the main thread runs signal handlers, and only it can count on the interpreter's life.
    if (PyThread_get_thread_ident() != main_thread) return;
    const nanobind::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    due_ = now() + kInterval;
  }

 private:
  /// It is read before every task. The exact clock would take a twentieth of a short one.
  static std::chrono::nanoseconds now() {
    timespec time{};
#ifdef __linux__
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
#else
    clock_gettime(CLOCK_MONOTONIC, &time);
#endif
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  static constexpr std::chrono::milliseconds kInterval{100};
  static inline unsigned long main_thread = 0;
  std::chrono::nanoseconds due_ = now() + kInterval;
};

}  // namespace sinkwell::python
