#include "core/slots.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/refusal.h"

namespace sinkwell {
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

PaddingFilter::PaddingFilter(const SlotStore& store) : padding_slot_(checked_padding_slot(store)) {}

bool PaddingFilter::stores(Index slot) {
  return slot != kNoSlot && (slot != padding_slot_ || !std::exchange(is_taken_, true));
}

}  // namespace sinkwell
