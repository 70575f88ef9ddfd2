#include "backends/cpu/run.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <new>
#include <thread>
#include <utility>

#include "backends/cpu/lists.h"
#include "backends/cpu/summaries.h"
#include "core/parallel.h"
#include "core/refusal.h"
#include "core/thread_count.h"

namespace sinkwell::cpu {
namespace {

void grow(AlignedBuffer& memory, Index bytes) {
  if (memory.size() >= bytes) return;
  memory = {};
  try {
    memory = AlignedBuffer(bytes + bytes / 4, kCacheLine);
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

Plan& Run::own_plan() { return problem_.group > 0 ? workspace_.plans[0] : workspace_.stores; }

Run::Run(const Problem& problem, const Threads& threads)
    : problem_(problem),
      threads_(threads),
      kernel_(*chosen_isa().kernel),
      scratch_bytes_(Scratch::bytes(problem)),
      workspace_(std::move(idle_workspace())) {
  Plan& plan = own_plan();
  const int workers = thread_count(threads);
  const Plan::Purpose purpose(problem, workers);
  // The other is only used within a step, so that one kind of layer has one plan's memory.
  if (problem.group > 0 && problem.step != 0 && plan.purpose != purpose &&
      plan.purpose.step == problem.step) {
    std::swap(plan, workspace_.plans[1]);
  }
  if (problem.step == 0 || plan.purpose != purpose) plan.make(problem, workers);
  plan.renew();
  grow(workspace_.memory, plan.threads * scratch_bytes_ + plan.state_floats * Index{sizeof(float)} +
                              list_bytes(problem));
}

void Run::reserve(const Problem& problem, Index tokens, Index pages, const Threads& threads) {
  Workspace& idle = idle_workspace();
  const int workers = thread_count(threads);
  const Index floats = idle.plans[0].reserve(problem, tokens, pages, workers);
  grow(idle.memory, workers * Scratch::bytes(problem) + floats * Index{sizeof(float)});
}

Run::~Run() { idle_workspace() = std::move(workspace_); }

void Run::execute(const std::function<void()>* poll) {
  Plan& plan = own_plan();
  std::byte* memory = workspace_.memory.data();
  auto* all_states = reinterpret_cast<float*>(memory + plan.threads * scratch_bytes_);
  const auto scratch_of = [&](int worker) {
    auto* lists = reinterpret_cast<Index*>(all_states + plan.state_floats);
    return Scratch(problem_, memory + worker * scratch_bytes_, lists);
  };
  const auto poll_on_caller = [poll, caller = std::this_thread::get_id()] {
    if (poll != nullptr && *poll && std::this_thread::get_id() == caller) (*poll)();
  };

  const auto store_page = [&](Index i, int /*worker*/) {
    poll_on_caller();
    const Plan::Store& store = plan.stores[i];
    kernel_.store(problem_, *store.sequence, store.kv_heads, store.places);
    if (!problem_.layer.spec.recall) return;
    std::byte* page =
        store.sequence->pages[PageGrid(problem_.layer.rule).cell_of(store.places.begin)];
    summarise_page(problem_.layer, problem_.format, page, store.kv_heads, store.places);
  };
  parallel_for(std::ssize(plan.stores), plan.store_threads, store_page, threads_.pool);

  // Before any output is written, since that may take the queries' place.
  if (problem_.has_lists() && problem_.group > 0) {
    const Index rows = problem_.query.shape[0];
    const auto list = [&](Index i, int worker) {
      poll_on_caller();
      const Index row = i % rows;
      const auto after =
          std::ranges::upper_bound(problem_.sequences, row, {}, &SequenceView::first_token);
      if (after == problem_.sequences.begin()) return;
      const SequenceView& sequence = *std::prev(after);
      const Index token = row - sequence.first_token;
      if (token < sequence.places.size())
        make_list(problem_, sequence, token, i / rows, scratch_of(worker));
    };
    parallel_for(rows * ListTable::heads(problem_), plan.threads, list, threads_.pool);
  }

  const auto attend = [&](Index i, int worker) {
    poll_on_caller();
    const Plan::Task& task = plan.tasks[i];
    const Scratch scratch = scratch_of(worker);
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

}  // namespace sinkwell::cpu
