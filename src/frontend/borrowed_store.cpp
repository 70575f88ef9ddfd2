#include "frontend/borrowed_store.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "backends/cpu/kernel.h"
#include "backends/cpu/plan.h"
#include "core/float_mode.h"
#include "core/parallel.h"
#include "core/refusal.h"
#include "core/thread_count.h"
#include "frontend/call_checks.h"
#include "frontend/tensor_checks.h"

namespace sinkwell::borrowed {
namespace {

/// A store divides by its scales.
constexpr double kSmallestScale = 1e-30;
constexpr Index kNoSlot = -1;

void check_source(std::string_view name, const ConstTensor& source, Index tokens,
                  const Pages& target, const StoreArgs& args) {
  check_tensor(name, source, {tokens, target.shape[2], target.shape[3]},
               "[one token for each slot, kv_heads, dim]", Elements::floats_or_fp8);
  check_apart(name, source, "key_pages", args.key_pages);
  check_apart(name, source, "value_pages", args.value_pages);
}

/// Returns the slot that comes more than once, or kNoSlot.
Index checked_padding_slot(const StoreArgs& args) {
  const Index room = args.key_pages.shape[0] * args.key_pages.shape[1];
  std::vector<Index> slots;
  for (const NewTokens& tokens : args.tokens) {
    slots.insert(slots.end(), tokens.slots.begin(), tokens.slots.end());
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

void check_pages(std::string_view call, const ConstPages& keys, const ConstPages& values,
                 Elements elements) {
  // Making the names beforehand would take a fifth of a short call.
  try {
    check_readable("key_pages", keys, elements);
    check_readable("value_pages", values, elements);
  } catch (const ArgumentError& error) {
    refuse(call, ": ", error.what());
  }
  if (!std::equal(keys.shape.begin(), keys.shape.end() - 1, values.shape.begin())) {
    refuse(call, ": key_pages has shape ", to_text(keys.shape), " and value_pages ",
           to_text(values.shape),
           ", but all axes before the last must be equal: ", "[pages, page_size, kv_heads, dim].");
  }
  if (keys.shape[2] < 1 || keys.shape[2] > kMaxKvHeads ||
      std::min(keys.shape[3], values.shape[3]) < 1 ||
      std::max(keys.shape[3], values.shape[3]) > kMaxHeadDim ||
      std::max(cpu::channels_of(keys), cpu::channels_of(values)) > kMaxHeadDim) {
    refuse(call, ": key_pages has shape ", to_text(keys.shape), " and value_pages ",
           to_text(values.shape), ", but kv_heads must be from 1 to ", kMaxKvHeads,
           " and head sizes from 1 to ", kMaxHeadDim, ": [pages, page_size, kv_heads, dim].");
  }
}

void check_scales(std::string_view name, const Scales& scales, Index kv_heads, double least) {
  if (!scales) return;
  if (std::ssize(*scales) != 1 && std::ssize(*scales) != kv_heads) {
    refuse(name, " has ", scales->size(), " values, but needs one, or one for each of the ",
           kv_heads, " KV heads.");
  }
  for (const float scale : *scales) checked_number(name, scale, least);
}

CheckedStore::CheckedStore(const StoreArgs& args, const Threads& threads)
    : args_(args), threads_(threads) {
  const StandardFloatMode mode;
  cpu::chosen_isa();
  check_pages("store", args.key_pages, args.value_pages, Elements::floats_or_fp8);
  check_writable("store: key_pages", args.key_pages);
  check_writable("store: value_pages", args.value_pages);
  const Index kv_heads = args.key_pages.shape[2];
  double elements = 0;
  for (const NewTokens& source : args.tokens) {
    const Index count = std::ssize(source.slots);
    check_source("store: key", source.key, count, args.key_pages, args);
    check_source("store: value", source.value, count, args.value_pages, args);
    check_scales("store: key_scales", source.key_scales, kv_heads, kSmallestScale);
    check_scales("store: value_scales", source.value_scales, kv_heads, kSmallestScale);
    elements +=
        static_cast<double>(count * kv_heads * (source.key.shape[2] + source.value.shape[2]));
  }
  make_tasks(checked_padding_slot(args));
  workers_ = threads_to_move(elements, thread_count(threads));
}

void CheckedStore::make_tasks(Index padding_slot) {
  bool taken = false;
  for (const NewTokens& source : args_.tokens) {
    for (Index token = 0; token < std::ssize(source.slots); ++token) {
      const Index slot = source.slots[token];
      if (slot == kNoSlot || (slot == padding_slot && std::exchange(taken, true))) continue;
      if (tasks_.empty() || tasks_.back().source != &source || tasks_.back().tokens.end != token ||
          tasks_.back().tokens.size() == kPageTokens) {
        tasks_.push_back({&source, {token, token}});
      }
      ++tasks_.back().tokens.end;
    }
  }
}

void CheckedStore::execute() const {
  const cpu::Kernel& kernel = *cpu::chosen_isa().kernel;
  const auto store_some = [&](Index i, int /*worker*/) {
    kernel.store_in_slots(args_, *tasks_[i].source, tasks_[i].tokens);
  };
  parallel_for(std::ssize(tasks_), workers_, store_some, threads_.pool);
}

void store(const StoreArgs& args) { CheckedStore(args, args.threads).execute(); }

}  // namespace sinkwell::borrowed
