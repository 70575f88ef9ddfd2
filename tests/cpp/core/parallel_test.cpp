#include "core/parallel.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <functional>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "core/thread_team.h"

namespace sinkwell {
namespace {

/// Returns only if `threads` distinct workers run at once.
void meet(int threads) {
  std::atomic<unsigned> present = 0;
  parallel_for(threads, threads, [&](Index, int worker) {
    present |= 1U << static_cast<unsigned>(worker);
    while (present + 1 != 1U << static_cast<unsigned>(threads)) std::this_thread::yield();
  });
}

testing::AssertionResult holds_in_a_forked_child(const std::function<bool()>& fact) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(fact() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return testing::AssertionResult(status == 0) << "the child's wait status is " << status;
}

TEST(ParallelFor, RunsEachTaskOnce) {
  std::vector<int> runs(1000);
  parallel_for(1000, 4, [&](Index task, int) { ++runs[task]; });
  EXPECT_EQ(runs, std::vector<int>(1000, 1));
}

TEST(ParallelFor, TakesItsWorkersFromAHostsPool) {
  const auto last_first = [](int workers, const std::function<void(int)>& work) {
    for (int worker = workers - 1; worker >= 0; --worker) work(worker);
  };
  std::vector<int> workers(10, -1);
  parallel_for(10, 3, [&](Index task, int worker) { workers[task] = worker; }, last_first);
  EXPECT_EQ(workers, std::vector<int>(10, 2));
}

TEST(ParallelFor, PassesAnExceptionToTheCaller) {
  const auto task = [](Index index, int) {
    if (index == 7) throw std::range_error("task 7");
  };
  EXPECT_THROW(parallel_for(100, 4, task), std::range_error);
}

TEST(ParallelFor, UsesEveryThreadInAForkedChildToo) {
  meet(2);
  meet(3);
  EXPECT_TRUE(holds_in_a_forked_child([] {
    meet(3);
    meet(2);
    return threading_name() == "threads";
  }));
}

#ifdef __linux__
/// libc blocks a new thread's signals until that thread begins to run.
bool every_thread_has_started() {
  std::set<std::string> masks;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(thread.path() / "status");
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with("SigBlk:")) masks.insert(line);
    }
  }
  return masks.size() <= 1;  // Some sandboxes show no masks.
}

// The child has a new team. On one processor, a new thread seldom runs before its maker waits.
TEST(ThreadTeam, ReturnsWithNoThreadStillStartingInAForkedChild) {
  EXPECT_TRUE(holds_in_a_forked_child([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    for (int threads = 2; threads <= 16; ++threads) {
      run_on_thread_team(threads, [](int) {});
      if (!every_thread_has_started()) return false;
    }
    return true;
  }));
}
#endif

TEST(ThreadTeam, ServesSeveralCallersAtOnceWithDistinctWorkers) {
  const auto call = [] {
    for (int round = 0; round < 200; ++round) {
      std::vector<int> runs(3);
      run_on_thread_team(3, [&](int worker) { ++runs[worker]; });
      ASSERT_EQ(runs[0], 1);
      ASSERT_LE(runs[1] * runs[1] + runs[2] * runs[2], 2);
    }
  };
  std::thread other(call);
  call();
  other.join();
}

}  // namespace
}  // namespace sinkwell
