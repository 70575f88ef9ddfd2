#include "backends/cpu/run.h"

#include <cstddef>
#include <iterator>
#include <new>
#include <thread>
#include <utility>

#include "core/parallel.h"
#include "core/refusal.h"
#include "core/thread_count.h"

namespace sinkwell {
namespace {

void grow(cpu::AlignedBuffer& memory, Index bytes) {
  if (memory.size() >= bytes) return;
  memory = {};
  try {
    memory = cpu::AlignedBuffer(bytes + bytes / 4, cpu::kCacheLine);
  } catch (const std::bad_alloc&) {
    throw CapacityError(message("attention: there is no memory for ", bytes,
                                " bytes of scratch. Free some, or use fewer threads."),
                        bytes);
  }
}

}  // namespace

Run::Workspace& Run::idle_workspace() {
  thread_local Workspace idle;
  return idle;
}

Run::Run(const cpu::Problem& problem, std::span<const SequenceView> sequences,
         const Threads& threads)
    : problem_(problem),
      threads_(threads),
      kernel_(*cpu::chosen_isa().kernel),
      scratch_bytes_(cpu::Scratch::bytes(problem)),
      workspace_(std::move(idle_workspace())) {
  Plan& plan = workspace_.plan;
  plan.make(problem, sequences, thread_count(threads));
  grow(workspace_.memory, plan.threads * scratch_bytes_ + plan.state_floats * Index{sizeof(float)});
}

void Run::reserve(const cpu::Problem& problem, Index tokens, Index pages, const Threads& threads) {
  Workspace& idle = idle_workspace();
  const int workers = thread_count(threads);
  const Index floats = idle.plan.reserve(problem, tokens, pages, workers);
  grow(idle.memory, workers * cpu::Scratch::bytes(problem) + floats * Index{sizeof(float)});
}

Run::~Run() { idle_workspace() = std::move(workspace_); }

void Run::execute(const std::function<void()>& poll) {
  Plan& plan = workspace_.plan;
  std::byte* memory = workspace_.memory.data();
  auto* all_states = reinterpret_cast<float*>(memory + plan.threads * scratch_bytes_);
  const auto poll_on_caller = [&poll, caller = std::this_thread::get_id()] {
    if (poll && std::this_thread::get_id() == caller) poll();
  };

  const auto store_page = [&](Index i, int /*worker*/) {
    poll_on_caller();
    const Plan::Store& store = plan.stores[i];
    kernel_.store(problem_, *store.sequence, store.kv_heads, store.places);
  };
  parallel_for(std::ssize(plan.stores), plan.store_threads, store_page, threads_.pool);

  const auto attend = [&](Index i, int worker) {
    poll_on_caller();
    const Plan::Task& task = plan.tasks[i];
    const cpu::Scratch scratch(problem_, memory + worker * scratch_bytes_);
    if (task.split < 0) {
      kernel_.attend(problem_, task.block, scratch);
      return;
    }
    Plan::Split& split = plan.splits[task.split];
    float* states = all_states + split.first_float;
    kernel_.attend_segments(problem_, task.block, task.segments, states, scratch);
    if (__atomic_sub_fetch(&split.unfinished_tasks, 1, __ATOMIC_ACQ_REL) == 0) {
      kernel_.merge(problem_, task.block, states, scratch);
    }
  };
  parallel_for(std::ssize(plan.tasks), plan.threads, attend, threads_.pool);
}

}  // namespace sinkwell
