#include "core/thread_count.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "core/control_groups.h"
#include "core/process.h"
#include "core/refusal.h"
#include "sinkwell/runtime.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace sinkwell {
namespace {

std::atomic<Index> chosen_threads = 0;  // 0 stands for the default

Index threads_by_affinity_and_environment() {
#ifdef _OPENMP
  // OpenMP's count starts from OMP_NUM_THREADS and follows torch.set_num_threads. When it binds
  // threads to places, it has pinned this thread to one of them, so it must be asked for the rest.
  const bool bound = omp_get_proc_bind() != omp_proc_bind_false;
  return std::min<Index>(omp_get_max_threads(), bound ? omp_get_num_procs() : allowed_cpus());
#else
  const char* text = std::getenv("OMP_NUM_THREADS");
  const Index asked = text == nullptr ? 0 : std::strtol(text, nullptr, 10);
  return asked > 0 ? std::min(asked, allowed_cpus()) : allowed_cpus();
#endif
}

}  // namespace

void set_threads(std::optional<std::int64_t> threads) {
  if (threads) check_bounds("set_threads: the count", *threads, 1, kMaxThreads);
  chosen_threads = threads.value_or(0);
}

int thread_count() {
  if (const Index chosen = chosen_threads; chosen > 0) return static_cast<int>(chosen);
  static const Index kQuota = cpu_quota().value_or(kMaxThreads);
  return static_cast<int>(std::min({threads_by_affinity_and_environment(), kQuota, kMaxThreads}));
}

int thread_count(const Threads& threads) {
  if (!threads.count) return thread_count();
  check_bounds("threads: count", *threads.count, 1, kMaxThreads);
  return static_cast<int>(*threads.count);
}

}  // namespace sinkwell
