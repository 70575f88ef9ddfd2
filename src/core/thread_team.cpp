#include "core/thread_team.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

namespace sinkwell {
namespace {

class ThreadTeam {
 public:
  [[nodiscard]] pid_t process() const { return process_; }

  void run(int threads, FunctionRef<void(int)> work) {
    std::unique_lock lock(mutex_);
    if (work_ != nullptr) {
      lock.unlock();
      work(0);
      return;
    }
    hire(threads - 1);
    work_ = &work;
    vacancies_ = std::min(helpers_, threads - 1);
    lock.unlock();
    posted_.notify_all();
    work(0);
    lock.lock();
    vacancies_ = 0;
    finished_.wait(lock, [this] { return working_ == 0; });
    work_ = nullptr;
  }

 private:
  // A thread counts as working until it first sleeps, so `run` waits for it. While it starts it can
  // hold one of the allocator's locks, which a fork would leave locked in the child.
  void hire(int helpers) noexcept {
    try {
      for (; helpers_ < helpers; ++helpers_, ++working_) std::thread([this] { serve(); }).detach();
    } catch (const std::exception&) {
      return;  // Out of threads or memory: the others do the work.
    }
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      if (--working_ == 0) finished_.notify_one();
      posted_.wait(lock, [this] { return vacancies_ > 0; });
      const int worker = vacancies_--;
      const FunctionRef<void(int)> work = *work_;
      ++working_;
      lock.unlock();
      work(worker);
      lock.lock();
    }
  }

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  const FunctionRef<void(int)>* work_ = nullptr;
  int helpers_ = 0;
  int vacancies_ = 0;
  int working_ = 0;
};

// A team is never destroyed: its threads sleep until the process ends, and a forked child, which
// inherits the object but not the threads, must not touch its locks.
ThreadTeam& team_of_this_process() {
  static std::atomic<ThreadTeam*> current = nullptr;
  ThreadTeam* team = current;
  if (team != nullptr && team->process() == getpid()) return *team;
  auto fresh = std::make_unique<ThreadTeam>();
  return current.compare_exchange_strong(team, fresh.get()) ? *fresh.release() : *team;
}

}  // namespace

void run_on_thread_team(int threads, FunctionRef<void(int)> work) {
  team_of_this_process().run(threads, work);
}

}  // namespace sinkwell
