#include "core/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <thread>

#include "core/float_mode.h"
#include "core/process.h"
#include "core/thread_team.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace sinkwell {
namespace {

// OpenMP shares its threads with PyTorch and ggml, where a second pool would compete with their
// spinning ones. But in a forked child it waits for ever for threads that only the parent has.
bool use_openmp() {
#ifdef _OPENMP
  return !is_forked_child();
#else
  return false;
#endif
}

void run_team(int threads, FunctionRef<void(int)> work) {
#ifdef _OPENMP
  // OpenMP ends the process if it cannot start a thread, which is likely only beyond these.
  static const auto kProcessors = static_cast<int>(std::thread::hardware_concurrency());
  if (use_openmp() && threads <= std::max(kProcessors, omp_get_max_threads())) {
#pragma omp parallel num_threads(threads)
    work(omp_get_thread_num());
    return;
  }
#endif
  run_on_thread_team(threads, work);
}

}  // namespace

void parallel_for(Index tasks, int threads, FunctionRef<void(Index, int)> task,
                  const decltype(Threads::pool)& pool) {
  std::atomic<Index> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  const auto work = [&](int worker) noexcept {
    const StandardFloatMode mode;
    try {
      for (Index index = next++; index < tasks; index = next++) task(index, worker);
    } catch (...) {
      next = tasks;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  // The team is whole or absent: libgomp ends the threads that a smaller team leaves idle.
  if (threads <= 1 || tasks <= 1) {
    work(0);
  } else if (pool) {
    pool(threads, std::cref(work));  // a std::function holds a reference without allocating
  } else {
    run_team(threads, work);
  }
  if (failure) std::rethrow_exception(failure);
}

std::string_view threading_name() { return use_openmp() ? "openmp" : "threads"; }

}  // namespace sinkwell
