// Calls whose lengths, tables, slots and scales are in the host's memory, and have been checked.
#include <algorithm>
#include <deque>
#include <iterator>
#include <utility>
#include <vector>

#include "backends/gpu/lists.h"
#include "core/refusal.h"
#include "core/slots.h"

namespace sinkwell::gpu {
namespace {

/// One call's new tokens.
class Stores {
 public:
  /// Checks them, and adds their slots and scales to the parcel.
  void add(const CallSite& site, const SlotStore& store, Parcel& parcel) {
    PaddingFilter filter(store);
    for (const SlotTokens& tokens : store.tokens) {
      Problem& problem = problems_.emplace_back(store_problem(site, store, tokens));
      plans_.emplace_back(site, problem, Outlook{});
      std::vector<Index> slots(tokens.slots.shape[0]);
      for (Index i = 0; i < std::ssize(slots); ++i) {
        const Index slot = integer_at(tokens.slots, i);
        slots[i] = filter.stores(slot) ? slot : -1;
      }
      problem.slots = {nullptr, true, {std::ssize(slots)}, {1}};
      parcel.add(slots, problem.slots.data);
      problem.descale_new = true;
      const auto add_scales = [&](const Factors& scales, Matrix& matrix) {
        if (scales.first == nullptr) return;
        parcel.add(1, problem.kv_heads, [&](Index, Index head) { return scales[head]; }, matrix);
      };
      add_scales(tokens.key_scales, problem.k_descale);
      add_scales(tokens.value_scales, problem.v_descale);
    }
  }

  void queue(Stream stream) const {
    for (const Plan& plan : plans_) plan.queue(nullptr, stream);
  }

 private:
  std::deque<Problem> problems_;
  std::deque<Plan> plans_;
};

/// Appends to `table` the entries that hold `keys`, and returns what takes a key to its token
/// there.
Index list_keys(const SequenceView& view, Range keys, Index page_size, std::vector<Index>& table) {
  if (keys.empty() || (view.page_table == nullptr && view.slots == nullptr)) return view.first_key;
  const Index unit = view.slots == nullptr ? page_size : 1;
  const Index first = (view.first_key + keys.begin) / unit;
  const Index shift = view.first_key + (std::ssize(table) - first) * unit;
  for (Index i = first; i <= (view.first_key + keys.end - 1) / unit; ++i) {
    table.push_back(view.slots == nullptr ? view.page_table[i] : view.slots[i]);
  }
  return shift;
}

Span span_of(const Batch& batch, const SequenceView& view, std::vector<Index>& table) {
  Span span{{.first_query = view.first_token, .queries = view.places.size(), .keys = view.keys.end},
            view.places.begin};
  span.paging = view.slots != nullptr        ? Paging::listed_slots
                : view.page_table != nullptr ? Paging::listed_pages
                                             : Paging::all_pages;
  if (view.places.empty()) return span;
  const VisiblePages visible(view.rule(batch.layer), view.places);
  const Index page_size = batch.caller->key_pages.shape[1];
  span.sink_shift = list_keys(view, visible.sink_keys(), page_size, table);
  span.shift = list_keys(view, visible.recent_keys(), page_size, table);
  return span;
}

void add_sequences(const CallSite& site, const Batch& batch, Problem& problem, Parcel& parcel) {
  std::vector<Span> spans;
  std::vector<Index> table;
  std::vector<ConstTensor> masks;
  for (const SequenceView& view : batch.sequences) {
    spans.push_back(span_of(batch, view, table));
    masks.push_back(view.mask == nullptr ? ConstTensor{} : repeated(*view.mask));
    site.check_tensor("attention: mask", masks.back());
    problem.has_masks = problem.has_masks || view.mask != nullptr;
  }
  problem.batch = static_cast<int>(spans.size());
  problem.table = {.is_int64 = true, .strides = {0, 1}};
  parcel.add(spans, problem.spans);
  parcel.add(table, problem.table.data);
  if (problem.has_masks) parcel.add(masks, problem.masks);
}

void add_factors(const Batch& batch, Problem& problem, Parcel& parcel) {
  const std::span<const SequenceView> views = batch.sequences;
  const Index heads = batch.query.shape[1];
  const auto add = [&](Factors SequenceView::* own, Index columns, Matrix& matrix) {
    if (std::ranges::none_of(views, [&](const auto& view) { return (view.*own).first != nullptr; }))
      return;
    parcel.add(
        std::ssize(views), columns, [&](Index i, Index head) { return (views[i].*own)[head]; },
        matrix);
  };
  add(&SequenceView::key_scales, problem.kv_heads, problem.k_descale);
  add(&SequenceView::value_scales, problem.kv_heads, problem.v_descale);
  add(&SequenceView::mask_scales, heads, problem.mask_scales);
  if (std::ranges::none_of(views, &SequenceView::alibi_slopes)) return;
  const auto slope = [&](Index i, Index head) {
    return views[i].alibi_slopes == nullptr ? 0 : views[i].alibi_slopes[head];
  };
  parcel.add(std::ssize(views), heads, slope, problem.alibi_slopes);
}

}  // namespace

void attend_entries(const Runtime& runtime, const Batch& batch, const Launch& launch) {
  const SlotStore* store = batch.caller->store;
  if (outlook_of(batch).most_queries == 0) {
    if (store != nullptr) store_in_host_slots(runtime, *store, launch);
    return;
  }
  const CallSite site(runtime, "attention: query", batch.query.data, launch.stream);
  Parcel parcel;
  Stores stores;
  if (store != nullptr) stores.add(site, *store, parcel);
  Problem problem = caller_problem(site, batch);
  add_sequences(site, batch, problem, parcel);
  add_factors(batch, problem, parcel);
  const Plan plan(site, problem, add_lists(site, batch, problem, parcel));
  std::byte* scratch = parcel.send(site, launch, plan.scratch_bytes());
  stores.queue(launch.stream);
  plan.queue(scratch, launch.stream);
}

void store_in_host_slots(const Runtime& runtime, const SlotStore& store, const Launch& launch) {
  const auto some =
      std::ranges::find_if(store.tokens, [](const auto& own) { return own.key.shape[0] > 0; });
  if (some == store.tokens.end()) return;
  const CallSite site(runtime, "store: key", some->key.data, launch.stream);
  Parcel parcel;
  Stores stores;
  stores.add(site, store, parcel);
  static_cast<void>(parcel.send(site, launch, 0));
  stores.queue(launch.stream);
}

void join_parts(const Runtime& runtime, const Merge& merge, const Launch& launch) {
  const Index rows = merge.out.shape[0] * merge.out.shape[1];
  if (rows == 0) return;
  check_bounds("merge: on a GPU, tokens x heads", rows, 0, std::numeric_limits<int>::max());
  const CallSite site(runtime, "merge: out", merge.out.data, launch.stream);
  site.check_tensor("merge: out", merge.out);
  site.check_memory("merge: lse", merge.lse, sizeof(float));
  for (const Merge::Part& part : merge.parts) {
    site.check_tensor("merge: a part's output", part.out);
    site.check_memory("merge: a part's lse", part.lse, sizeof(float));
  }
  Join join{.count = std::ssize(merge.parts), .out = merge.out, .lse = merge.lse};
  Parcel parcel;
  parcel.add(std::vector(merge.parts.begin(), merge.parts.end()), join.parts);
  static_cast<void>(parcel.send(site, launch, 0));
  runtime.launch(Kernel::join, {ceil_div(rows, kTaskWarps), 1, kTaskWarps * runtime.lanes()},
                 launch.stream, &join);
}

}  // namespace sinkwell::gpu
