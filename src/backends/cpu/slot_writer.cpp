#include "backends/cpu/slot_writer.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "backends/cpu/plan.h"
#include "core/parallel.h"
#include "core/refusal.h"
#include "core/thread_count.h"

namespace sinkwell::cpu {
namespace {

constexpr Index kNoSlot = -1;

/// Returns the slot that comes more than once, or kNoSlot.
Index checked_padding_slot(const SlotStore& store) {
  const Index room = store.key_pages.shape[0] * store.key_pages.shape[1];
  std::vector<Index> slots;
  for (const SlotTokens& tokens : store.tokens) {
    for (Index i = 0; i < tokens.slots.shape[0]; ++i) slots.push_back(integer_at(tokens.slots, i));
  }
  std::erase(slots, kNoSlot);
  std::ranges::sort(slots);
  for (const Index slot : slots) {
    if (slot < 0 || slot >= room) {
      refuse("store: a slot is ", slot, ", but the pages have ", room, " slots, counted from 0.");
    }
  }
  const auto twice = std::ranges::adjacent_find(slots);
  if (twice == slots.end()) return kNoSlot;
  const auto other = std::adjacent_find(std::upper_bound(twice, slots.end(), *twice), slots.end());
  if (other != slots.end()) {
    refuse("store: two tokens go to slot ", *twice, ", and two to slot ", *other,
           ". Give each a slot of its own: only padding may share one.");
  }
  return *twice;
}

}  // namespace

SlotWriter::SlotWriter(const SlotStore& store, const Threads& threads)
    : store_(store), threads_(threads), kernel_(*chosen_isa().kernel) {
  make_tasks(checked_padding_slot(store));
  double elements = 0;
  for (const SlotTokens& source : store.tokens) {
    const auto [count, kv_heads, head_dim] = source.key.shape;
    elements += static_cast<double>(count * kv_heads * (head_dim + source.value.shape[2]));
  }
  workers_ = threads_to_move(elements, thread_count(threads));
}

void SlotWriter::make_tasks(Index padding_slot) {
  bool taken = false;
  for (const SlotTokens& source : store_.tokens) {
    for (Index token = 0; token < source.slots.shape[0]; ++token) {
      const Index slot = integer_at(source.slots, token);
      if (slot == kNoSlot || (slot == padding_slot && std::exchange(taken, true))) continue;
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
