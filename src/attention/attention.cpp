#include "sinkwell/attention.h"

#include <cstddef>
#include <iterator>
#include <new>
#include <utility>

#include "attention/checks.h"
#include "attention/plan.h"
#include "cache/step_state.h"
#include "core/parallel.h"
#include "core/refusal.h"
#include "core/thread_count.h"
#include "kernels/cpu/aligned_buffer.h"
#include "kernels/cpu/kernel.h"

namespace sinkwell {
namespace {

/// What a thread keeps between calls, so that a steady decode step allocates nothing here.
struct Workspace {
  Plan plan;
  cpu::AlignedBuffer memory;

  /// Each worker's scratch, and then the states of split blocks.
  void reserve(Index bytes) {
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
};

void run(const cpu::Problem& problem, std::span<const SequenceView> sequences,
         const std::function<void()>& poll, Workspace& workspace) {
  const cpu::Kernel& kernel = *cpu::chosen_isa().kernel;
  Plan& plan = workspace.plan;
  plan.make(problem, sequences, thread_count());
  const Index scratch_bytes = cpu::Scratch::bytes(problem);
  workspace.reserve(plan.threads * scratch_bytes + plan.state_floats * Index{sizeof(float)});
  std::byte* memory = workspace.memory.data();
  auto* all_states = reinterpret_cast<float*>(memory + plan.threads * scratch_bytes);

  const Index kv_heads = problem.layer.spec.kv_heads;
  parallel_for(std::ssize(plan.stores) * kv_heads, plan.store_threads, [&](Index i, int worker) {
    if (worker == 0 && poll) poll();
    const Plan::Store& store = plan.stores[i / kv_heads];
    kernel.store(problem, *store.sequence, i % kv_heads, store.places);
  });

  parallel_for(std::ssize(plan.tasks), plan.threads, [&](Index i, int worker) {
    if (worker == 0 && poll) poll();
    const Plan::Task& task = plan.tasks[i];
    const cpu::Scratch scratch(problem, memory + worker * scratch_bytes);
    if (task.split < 0) {
      kernel.attend(problem, task.block, scratch);
      return;
    }
    Plan::Split& split = plan.splits[task.split];
    float* states = all_states + split.first_float;
    kernel.attend_segments(problem, task.block, task.segments, states, scratch);
    if (__atomic_sub_fetch(&split.unfinished_tasks, 1, __ATOMIC_ACQ_REL) == 0) {
      kernel.merge(problem, task.block, states, scratch);
    }
  });
}

}  // namespace

void attention(const AttentionArgs& args) {
  detail::StepState& step = args.step.state();
  step.attend_layer(args.layer,
                    [&](const CheckedLayer& layer, std::span<const SequenceView> views) {
                      const cpu::Problem problem = checked_problem(args, layer, step.tokens());
                      // Taken out while in use, because `poll` may run code that calls attention
                      // itself.
                      thread_local Workspace idle;
                      Workspace workspace = std::move(idle);
                      run(problem, views, args.poll, workspace);
                      idle = std::move(workspace);
                    });
}

}  // namespace sinkwell
