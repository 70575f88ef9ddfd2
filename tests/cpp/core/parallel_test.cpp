#include "core/parallel.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <stdexcept>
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
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    meet(3);
    meet(2);
    _exit(threading_name() == "threads" ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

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
