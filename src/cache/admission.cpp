#include "cache/admission.h"

#include <algorithm>
#include <cstddef>
#include <new>
#include <variant>
#include <vector>

#include "cache/budget.h"
#include "cache/handles.h"
#include "cache/sequence_state.h"
#include "core/refusal.h"

namespace sinkwell::detail {
namespace {

Index limit_of(const CacheState& cache) {
  return std::min(cache.options.max_bytes.value_or(kTooManyBytes), cache.pool.store().capacity());
}

Index vacancy_of(const CacheState& cache) { return limit_of(cache) - cache.pool.bytes_taken(); }

/// Evicts one page that no sequence holds. False if there is none.
bool evict(CacheState& cache) { return cache.prefixes && cache.prefixes->checkpoints().give_way(); }

/// Makes room, beside `bytes`, for the copy of a page in which `positions` would overwrite what
/// checkpoints need. Failing that, they lose those tokens. Returns what the copy takes.
Index room_for_copy(CacheState& cache, Index bytes, const PageList& list, Range positions) {
  while (Page* page = list.contested_page(positions)) {
    if (is_vacant(cache, bytes + list.page_bytes())) return list.page_bytes();
    if (evict(cache)) continue;
    cache.prefixes->checkpoints().take_back(*page, positions.begin);
    break;
  }
  return 0;
}

void check_spans(const StepEntry& entry, Range positions, std::size_t place,
                 std::string_view call) {
  if (!entry.spans.empty() && std::holds_alternative<Tree>(entry.tokens)) {
    refuse(call, ": sequence ", place, " brings a tree and has spans. Give them separate steps.");
  }
  Index last_end = positions.begin;
  for (const TokenSpan span : entry.spans) {
    const auto refuse_span = [&](const auto&... reason) {
      refuse(call, ": sequence ", place, " has the span (", span.begin, ", ", span.end, "), ",
             reason...);
    };
    if (span.end <= span.begin) refuse_span("which is empty. Give its first position and its end.");
    if (span.begin < positions.begin || span.end > positions.end) {
      refuse_span("but brings the positions from ", positions.begin, " up to ", positions.end,
                  ". Bring the whole of a span in one step.");
    }
    if (span.begin < last_end) {
      refuse_span("after one that ends at ", last_end, ". Give spans in order, without overlaps.");
    }
    last_end = span.end;
  }
}

/// One list's part in a series of steps.
struct Growth {
  const PageList* list;
  Index end;
  /// The pages that it takes in all, and those it has that recycling would give back.
  Index taken;
  Index own;
};

}  // namespace

Index room_of(const CacheState& cache) { return limit_of(cache) - cache.pool.bytes_in_use(); }

void check_room(const CacheState& cache, Index bytes, std::string_view call,
                std::string_view remedy) {
  const Index room = room_of(cache);
  if (bytes <= room) return;
  const Index limit = limit_of(cache);
  const bool is_budget = limit == cache.options.max_bytes;
  throw CapacityError(message(call, ": needs ", bytes, " bytes, but ",
                              is_budget ? "max_bytes" : cache.pool.store().medium(), " (", limit,
                              ") leaves ", room, ", which is ", bytes - room, " short. ", remedy,
                              is_budget ? ", or raise max_bytes." : "."),
                      bytes - room);
}

bool is_vacant(const CacheState& cache, Index bytes) { return bytes <= vacancy_of(cache); }

Index make_room(CacheState& cache, Index bytes, std::span<const StepEntry> entries) {
  if (cache.pool.bytes_kept() == 0) return 0;
  while (!is_vacant(cache, bytes) && evict(cache)) {
  }
  for (const StepEntry& entry : entries) {
    const SequenceState& sequence = *state_of(entry.sequence);
    const Range positions{sequence.length(), sequence.length() + count_of(entry)};
    for (const PageList& list : sequence.lists()) {
      bytes += room_for_copy(cache, bytes, list, positions);
    }
  }
  return vacancy_of(cache) - bytes;
}

void take_room(const CacheState& cache, Index bytes, std::string_view call, std::string_view remedy,
               FunctionRef<void()> take) {
  const Index before = cache.pool.bytes_in_use();
  try {
    take();
  } catch (const std::bad_alloc&) {
    const Index shortfall = bytes - (cache.pool.bytes_in_use() - before);
    throw CapacityError(
        message(call, ": needs ", bytes, " bytes, but ", cache.pool.store().medium(), " ran out ",
                shortfall, " short. ", remedy, "."),
        shortfall);
  }
}

Index count_of(const StepEntry& entry) {
  const auto* tree = std::get_if<Tree>(&entry.tokens);
  return tree != nullptr ? tree->size() : std::get<Index>(entry.tokens);
}

Index checked_bytes(const CacheState& cache, std::span<const StepEntry> entries,
                    std::string_view call) {
  Index bytes = 0;
  std::vector<const SequenceState*>& seen = cache.listed;
  seen.clear();
  for (const StepEntry& entry : entries) {
    const SequenceState& sequence = *state_of(entry.sequence);
    if (sequence.cache().get() != &cache) {
      refuse(call, ": sequence ", seen.size(), " belongs to another cache.");
    }
    sequence.require_idle(call);
    const Index length = sequence.length();
    const Index count = count_of(entry);
    if (count < 0 || count > kMaxLength - length) {
      refuse(call, ": sequence ", seen.size(), " brings ", count,
             " tokens, but can take from 0 to ", kMaxLength - length, ": positions end at 2^40.");
    }
    check_spans(entry, {length, length + count}, seen.size(), call);
    for (const PageList& list : sequence.lists()) {
      bytes = add_product(bytes, list.pages_needed({length, length + count}), list.page_bytes());
    }
    seen.push_back(&sequence);
  }
  std::ranges::sort(seen);
  if (std::ranges::adjacent_find(seen) != seen.end()) {
    refuse(call, ": a sequence is listed twice. List it once, with all its tokens.");
  }
  return bytes;
}

Index admitted_bytes(const CacheState& cache, std::span<const StepEntry> entries) {
  const std::optional<Index> most = cache.options.max_forward;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (most && count_of(entries[i]) > *most) {
      refuse("step: sequence ", i, " brings ", count_of(entries[i]), " tokens, but max_forward is ",
             *most, ". Split the input or raise max_forward.");
    }
  }
  const Index bytes = checked_bytes(cache, entries, "step");
  check_room(cache, bytes, "step", "Free a sequence or bring fewer tokens");
  return bytes;
}

Index longest_forward(const CacheState& cache, std::span<const StepEntry> entries) {
  const Index at_once = checked_bytes(cache, entries, "longest_forward");
  Index most = 1;
  for (const StepEntry& entry : entries) most = std::max(most, count_of(entry));
  most = std::min(most, cache.options.max_forward.value_or(most));
  if (at_once <= room_of(cache)) return most;

  std::vector<Growth> growths;
  for (const StepEntry& entry : entries) {
    const SequenceState& sequence = *state_of(entry.sequence);
    const Range positions{sequence.length(), sequence.length() + count_of(entry)};
    for (const PageList& list : sequence.lists()) {
      const Index own = list.forgets() ? list.own_pages() : 0;
      growths.push_back({&list, positions.end, list.pages_needed(positions), own});
    }
  }
  return longest_within(room_of(cache), most, [&](Index forward) {
    Index bytes = 0;
    for (const auto& [list, end, taken, own] : growths) {
      const Index held = most_pages(list->rule(), end, forward, cache.options.rewind);
      bytes = add_product(bytes, std::min(taken, held - own), list->page_bytes());
    }
    return bytes;
  });
}

}  // namespace sinkwell::detail
