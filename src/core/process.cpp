#include "core/process.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>

namespace sinkwell {
namespace {

bool forked_before_load() {
  // The flags are the seventh field after the command's name, which may itself hold anything.
  constexpr int kFieldsBeforeFlags = 6;
  constexpr unsigned long kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC
  std::string stat;
  std::getline(std::ifstream("/proc/self/stat"), stat, '\0');
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < kFieldsBeforeFlags; ++i) fields >> skipped;
  unsigned long flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

std::atomic<bool> forked_since_load = false;
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { forked_since_load = true; });

}  // namespace

bool is_forked_child() {
  if (forked_since_load) return true;
  static const bool kForkedBeforeLoad = forked_before_load();
  return kForkedBeforeLoad;
}

Index allowed_cpus() {
#ifdef __linux__
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
#endif
  return std::max(1U, std::thread::hardware_concurrency());
}

}  // namespace sinkwell
