#include "core/process.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <sstream>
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

std::optional<Index> quota_of_group(const std::string& folder) {
  // "No limit" is -1 in v1, and in v2 the word "max", which reads as 0.
  Index quota = 0;
  Index period = 0;
  if (std::ifstream v2(folder + "/cpu.max"); v2) {
    v2 >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return ceil_div(quota, period);
}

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

std::optional<Index> cpu_quota(const std::string& root) {
  std::optional<Index> tightest;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (is_v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Up to the mount itself, which is where a container finds its own group.
    path += '/';
    for (auto cut = path.rfind('/'); cut != std::string::npos; cut = path.rfind('/')) {
      path.resize(cut);
      if (const auto quota = quota_of_group(mount + path)) {
        tightest = std::min(*quota, tightest.value_or(*quota));
      }
    }
  }
  return tightest;
}

}  // namespace sinkwell
