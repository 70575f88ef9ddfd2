#include <algorithm>
#include <iterator>
#include <limits>
#include <optional>
#include <vector>

#include "core/access.h"
#include "core/backend.h"
#include "core/float_mode.h"
#include "core/grid.h"
#include "core/refusal.h"
#include "frontend/caller_checks.h"
#include "frontend/placement.h"
#include "frontend/selection_checks.h"
#include "sinkwell/borrowed.h"

namespace sinkwell::borrowed {
namespace {

/// That each of the entry's `keys` lies in a slot of the pages.
void check_places(const Entry& entry, Range keys, const ConstPages& pages) {
  if (keys.empty()) return;
  const Range tokens = keys.shifted(entry.first_key);
  const Index page_size = pages.shape[1];
  if (entry.page_table) {
    for (Index i = tokens.begin / page_size; i <= (tokens.end - 1) / page_size; ++i) {
      const Index page = (*entry.page_table)[i];
      if (page < 0 || page >= pages.shape[0]) {
        refuse("page_table[", i, "] is ", page, ", but there are ", pages.shape[0],
               " pages, counted from 0.");
      }
    }
  } else if (entry.slots) {
    for (Index i = tokens.begin; i < tokens.end; ++i) {
      const Index slot = (*entry.slots)[i];
      if (slot < 0 || slot >= pages.shape[0] * page_size) {
        refuse("slots[", i, "] is ", slot, ", but the pages have ", pages.shape[0] * page_size,
               " slots, counted from 0.");
      }
    }
  }
}

void check_keys(const Entry& entry, const ConstPages& pages) {
  check_bounds("keys", entry.keys, 0, kMaxLength);
  check_bounds("first_key", entry.first_key, 0, kMaxLength);
  if (entry.page_table && entry.slots) refuse("both page_table and slots are given. Give one.");
  const Index end = entry.first_key + entry.keys;
  const Index units = entry.page_table ? std::ssize(*entry.page_table) : pages.shape[0];
  const bool fits = entry.slots
                        ? end <= std::ssize(*entry.slots)
                        : end == 0 || (pages.shape[1] > 0 && (end - 1) / pages.shape[1] < units);
  if (fits) return;
  if (entry.slots)
    refuse("its keys end at token ", end, ", but slots has ", entry.slots->size(), ".");
  refuse("its keys end at token ", end, ", but ",
         entry.page_table ? "page_table has " : "there are ", units, " pages of ", pages.shape[1],
         " tokens.");
}

void check_mask(const Entry& entry, const ConstTensor& mask, const Tensor& out) {
  const std::array<Index, 3> full{entry.queries, out.shape[1], entry.keys};
  std::array<Index, 3> expected = full;
  for (std::size_t axis = 0; axis < full.size(); ++axis) {
    if (mask.shape[axis] == 1) expected[axis] = 1;
  }
  check_tensor("mask", mask, expected, "[queries, query heads, keys], or 1 on any axis",
               Elements::floats_or_booleans);
  check_apart("out", out, "mask", mask);
}

void add_checked_mask(const Entry& entry, const Tensor& out, SequenceView& view) {
  if (entry.mask && entry.mask_plan != nullptr)
    refuse("both mask and mask_plan are given. Give one.");
  if (entry.mask) view.mask = &*entry.mask;
  if (entry.mask_plan != nullptr) {
    view.mask_tiles = detail::Access::state(*entry.mask_plan, "MaskPlan").get();
    view.mask = &view.mask_tiles->mask();
    view.keys = view.mask_tiles->keys();
    if (view.mask->shape[2] != entry.keys) {
      refuse("mask_plan was made for ", view.mask->shape[2], " keys, but there are ", entry.keys,
             ".");
    }
  }
  if (view.mask != nullptr) check_mask(entry, *view.mask, out);
  if (!entry.mask_scales) return;
  if (view.mask == nullptr) refuse("mask_scales is given without a mask. Leave it out.");
  view.mask_scales = {checked_slopes("mask_scales", entry.mask_scales, out.shape[1]), 1};
  for (const float scale : *entry.mask_scales) {
    checked_number("mask_scales", scale, std::numeric_limits<float>::min());
  }
}

void check_selected(const Entry& entry, const SequenceView& view, const Batch& batch) {
  if (view.mask != nullptr) refuse("both select and a mask are given. Give one.");
  const Selection& selection = *batch.selection;
  check_ids(selection, view, entry.keys);
  const Rule rule = view.rule(batch.layer);
  for_each_id(selection, view, [&](Index token, Index /*head*/, Index id) {
    const Listable listable = Listable::selected(rule, view.position_of(token), selection.block);
    for (const Range seen : {listable.sink_keys, listable.other_keys}) {
      check_places(entry, intersect(seen, listable.keys_of(id)), batch.caller->key_pages);
    }
  });
}

/// `free_row` is the first row that no earlier entry has taken.
SequenceView checked_view(const Entry& entry, Index free_row, const Batch& batch) {
  const ConstPages& pages = batch.caller->key_pages;
  const Index rows = batch.query.shape[0];
  const Index first_row = entry.first_query.value_or(free_row);
  check_bounds("first_query", first_row, free_row, rows);
  check_bounds("queries", entry.queries, 0, std::min(rows - first_row, kMaxLength));
  check_keys(entry, pages);
  const Index offset = entry.query_offset.value_or(entry.keys - entry.queries);
  check_bounds("query_offset", offset, -kMaxLength, kMaxLength - entry.queries);

  SequenceView view{
      .places = {offset, offset + entry.queries},
      .first_token = first_row,
      .keys = {0, entry.keys},
      .first_key = entry.first_key,
      .page_table = entry.page_table ? entry.page_table->data() : nullptr,
      .slots = entry.slots ? entry.slots->data() : nullptr,
      .key_scales = checked_scales("key_scales", entry.key_scales, pages.shape[2], -kLargestOption),
      .value_scales =
          checked_scales("value_scales", entry.value_scales, pages.shape[2], -kLargestOption),
      .alibi_slopes = checked_slopes("alibi_slopes", entry.alibi_slopes, batch.query.shape[1])};
  add_checked_mask(entry, batch.out, view);
  if (batch.selection != nullptr) {
    check_selected(entry, view, batch);
  } else if (entry.queries > 0) {
    const VisiblePages visible(view.rule(batch.layer), view.places);
    check_places(entry, visible.sink_keys(), pages);
    check_places(entry, visible.recent_keys(), pages);
  }
  return view;
}

std::vector<SequenceView> checked_views(std::span<const Entry> entries, const Batch& batch) {
  std::vector<SequenceView> views;
  views.reserve(entries.size());
  Index free_row = 0;
  for (const Entry& entry : entries) {
    try {
      views.push_back(checked_view(entry, free_row, batch));
    } catch (const ArgumentError& error) {
      refuse("attention: entry ", views.size(), ": ", error.what());
    }
    free_row = views.back().first_token + entry.queries;
  }
  return views;
}

}  // namespace

void attention(const AttentionArgs& args) {
  const StandardFloatMode mode;
  auto [device, backend, launch] = Placement(args.on_gpu, args.threads);
  launch.poll = &args.poll;
  if (args.on_gpu && std::ranges::any_of(args.entries, &Entry::mask_plan)) {
    refuse("attention: mask_plan is for the cpu. On a GPU, give the mask itself.");
  }
  if (args.store && args.store->on_gpu && !args.on_gpu) {
    refuse("attention: on_gpu is given for the store alone. Give it for the whole call.");
  }
  CallerKeys keys{args.key_pages, args.value_pages, args.value_query};
  const CheckedLayer layer =
      checked_layer(keys, {args.window, args.sink_tokens, args.chunk, args.ahead},
                    Elements::floats_fp8_or_blocks);
  Batch batch = checked_caller_call(
      {args.query, args.out, args.lse, args.scale, args.softcap, args.sinks, device}, layer, keys);
  const auto selection = checked_selection(args.select, args.select_block, batch);
  if (selection) batch.selection = &*selection;
  const std::vector<SequenceView> views = checked_views(args.entries, batch);
  batch.sequences = views;
  std::vector<SlotTokens> tokens;
  SlotStore store;
  if (args.store) {
    tokens = checked_tokens(*args.store);
    store = {args.store->key_pages, args.store->value_pages, tokens};
    check_store_apart(batch, store.key_pages, store.value_pages);
    keys.store = &store;
    const Threads& own = args.store->threads;
    if (own.count || own.pool) launch.store_threads = &own;
  }
  backend.attend(batch, launch);
}

void store(const StoreArgs& args) {
  const StandardFloatMode mode;
  const std::vector<SlotTokens> tokens = checked_tokens(args);
  const auto [device, backend, launch] = Placement(args.on_gpu, args.threads);
  backend.store({args.key_pages, args.value_pages, tokens}, launch);
}

}  // namespace sinkwell::borrowed
