#include "backends/cpu/slot_writer.h"

#include <iterator>

#include "backends/cpu/plan.h"
#include "core/parallel.h"
#include "core/slots.h"
#include "core/thread_count.h"

namespace sinkwell::cpu {

SlotWriter::SlotWriter(const SlotStore& store, const Threads& threads)
    : store_(store), threads_(threads), kernel_(*chosen_isa().kernel) {
  make_tasks();
  double elements = 0;
  for (const SlotTokens& source : store.tokens) {
    const auto [count, kv_heads, head_dim] = source.key.shape;
    elements += static_cast<double>(count * kv_heads * (head_dim + source.value.shape[2]));
  }
  workers_ = threads_to_move(elements, thread_count(threads));
}

void SlotWriter::make_tasks() {
  PaddingFilter filter(store_);
  for (const SlotTokens& source : store_.tokens) {
    for (Index token = 0; token < source.slots.shape[0]; ++token) {
      if (!filter.stores(integer_at(source.slots, token))) continue;
      if (tasks_.empty() || tasks_.back().source != &source || tasks_.back().tokens.end != token ||
          tasks_.back().tokens.size() == kPageTokens) {
        tasks_.push_back({&source, {token, token}});
      }
      ++tasks_.back().tokens.end;
    }
  }
}

void SlotWriter::write() const {
  const auto store_some = [&](Index i, int /*worker*/) {
    kernel_.store_in_slots(store_, *tasks_[i].source, tasks_[i].tokens);
  };
  parallel_for(std::ssize(tasks_), workers_, store_some, threads_.pool);
}

}  // namespace sinkwell::cpu
