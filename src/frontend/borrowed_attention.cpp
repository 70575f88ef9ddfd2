#include <iterator>
#include <limits>
#include <optional>
#include <vector>

#include "backends/cpu/run.h"
#include "core/access.h"
#include "core/float_mode.h"
#include "core/refusal.h"
#include "frontend/borrowed_store.h"
#include "frontend/call_checks.h"
#include "frontend/tensor_checks.h"
#include "sinkwell/borrowed.h"

namespace sinkwell::borrowed {
namespace {

void check_blocks(std::string_view name, const ConstPages& pages, const AttentionArgs& args) {
  if (!cpu::is_block(pages.dtype)) return;
  if (pages.strides[3] != 1) {
    refuse("attention: ", name, " has strides ", to_text(pages.strides),
           ", but a head's blocks must follow each other: the last stride must be 1.");
  }
  if (args.value_query) refuse("attention: value_query needs ", name, " of floats, not blocks.");
}

/// The layer whose pages the caller's tiles are packed into. With a value query, a key is followed
/// by its value.
CheckedLayer checked_layer(const AttentionArgs& args) {
  check_pages("attention", args.key_pages, args.value_pages, Elements::floats_fp8_or_blocks);
  check_blocks("key_pages", args.key_pages, args);
  check_blocks("value_pages", args.value_pages, args);
  const Index value_dim = cpu::channels_of(args.value_pages);
  const Index scored = cpu::channels_of(args.key_pages) + (args.value_query ? value_dim : 0);
  if (args.value_query) {
    check_bounds("attention: with value_query, head_dim + value_dim", scored, 1, kMaxHeadDim);
    if (args.key_pages.dtype != args.value_pages.dtype) {
      refuse("attention: with value_query, key_pages and value_pages must have the same dtype.");
    }
  }
  check_bounds("attention: sink_tokens", args.sink_tokens, 0, kMaxLength);
  if (args.window) check_bounds("attention: window", *args.window, 1, kMaxLength);
  if (args.chunk) check_bounds("attention: chunk", *args.chunk, 1, kMaxLength);
  if (args.ahead) check_bounds("attention: ahead", *args.ahead, 0, kMaxLength);

  // A query and its value query are joined in float32, each times its own scale.
  const DType queries = args.value_query ? DType::f32 : args.query.dtype;
  CheckedLayer layer({.kv_heads = args.key_pages.shape[2],
                      .head_dim = scored,
                      .value_dim = value_dim,
                      .storage = {cpu::storage_for(args.key_pages.dtype, queries),
                                  cpu::storage_for(args.value_pages.dtype, queries)}});
  layer.rule = Rule(args.sink_tokens, args.window, args.chunk, args.ahead);
  return layer;
}

cpu::Problem checked_problem(const AttentionArgs& args, const CheckedLayer& layer) {
  cpu::Problem problem =
      checked_call({args.query, args.out, args.lse, args.scale, args.softcap, args.sinks}, layer,
                   args.query.shape[0], cpu::channels_of(args.key_pages));
  // A caller's codes come as they are, without the mixing of a cache's.
  problem.format.key_channels.block = 1;
  problem.format.value_channels.block = 1;
  check_apart("attention: out", args.out, "key_pages", args.key_pages);
  check_apart("attention: out", args.out, "value_pages", args.value_pages);
  if (args.value_query) {
    check_tensor("attention: value_query", *args.value_query, args.out.shape,
                 "[tokens, query heads, value_dim]");
    check_apart_or_same("attention: out", args.out, "value_query", *args.value_query);
  }
  problem.borrowed = &args;
  return problem;
}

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

void add_checked_mask(SequenceView& view, const Tensor& out) {
  const Entry& entry = *view.entry;
  if (entry.mask && entry.mask_plan != nullptr)
    refuse("both mask and mask_plan are given. Give one.");
  if (entry.mask) view.mask = &*entry.mask;
  if (entry.mask_plan != nullptr) {
    view.mask_tiles = detail::Access::state(*entry.mask_plan, "MaskPlan").get();
    view.mask = &view.mask_tiles->mask();
    if (view.mask->shape[2] != entry.keys) {
      refuse("mask_plan was made for ", view.mask->shape[2], " keys, but there are ", entry.keys,
             ".");
    }
  }
  if (view.mask != nullptr) check_mask(entry, *view.mask, out);
  if (!entry.mask_scales) return;
  if (view.mask == nullptr) refuse("mask_scales is given without a mask. Leave it out.");
  checked_slopes("mask_scales", entry.mask_scales, out.shape[1]);
  for (const float scale : *entry.mask_scales) {
    checked_number("mask_scales", scale, std::numeric_limits<float>::min());
  }
}

/// `free_row` is the first row that no earlier entry has taken.
SequenceView checked_view(const Entry& entry, Index free_row, const cpu::Problem& problem) {
  const AttentionArgs& args = *problem.borrowed;
  const Index rows = args.query.shape[0];
  const Index first_row = entry.first_query.value_or(free_row);
  check_bounds("first_query", first_row, free_row, rows);
  check_bounds("queries", entry.queries, 0, std::min(rows - first_row, kMaxLength));
  check_keys(entry, args.key_pages);
  const Index offset = entry.query_offset.value_or(entry.keys - entry.queries);
  check_bounds("query_offset", offset, -kMaxLength, kMaxLength - entry.queries);
  check_scales("key_scales", entry.key_scales, args.key_pages.shape[2], -kLargestOption);
  check_scales("value_scales", entry.value_scales, args.key_pages.shape[2], -kLargestOption);
  checked_slopes("alibi_slopes", entry.alibi_slopes, args.query.shape[1]);

  SequenceView view{
      .places = {offset, offset + entry.queries}, .first_token = first_row, .entry = &entry};
  add_checked_mask(view, args.out);
  if (entry.queries > 0) {
    const VisiblePages visible(view.rule(problem.layer), view.places);
    check_places(entry, visible.sink_keys(), args.key_pages);
    check_places(entry, visible.recent_keys(), args.key_pages);
  }
  return view;
}

std::vector<SequenceView> checked_views(const cpu::Problem& problem) {
  std::vector<SequenceView> views;
  views.reserve(problem.borrowed->entries.size());
  Index free_row = 0;
  for (const Entry& entry : problem.borrowed->entries) {
    try {
      views.push_back(checked_view(entry, free_row, problem));
    } catch (const ArgumentError& error) {
      refuse("attention: entry ", views.size(), ": ", error.what());
    }
    free_row = views.back().first_token + entry.queries;
  }
  return views;
}

/// That the store changes nothing that the call reads afterwards, other than its pages.
void check_store_apart(const AttentionArgs& args, const StoreArgs& store) {
  for (const Pages* pages : {&store.key_pages, &store.value_pages}) {
    check_apart("attention: query", args.query, "the pages that are stored into", *pages);
    if (!args.value_query) continue;
    check_apart("attention: value_query", *args.value_query, "the pages that are stored into",
                *pages);
  }
}

}  // namespace

void attention(const AttentionArgs& args) {
  const StandardFloatMode mode;
  const CheckedLayer layer = checked_layer(args);
  const cpu::Problem problem = checked_problem(args, layer);
  const std::vector<SequenceView> views = checked_views(problem);
  Run run(problem, views, args.threads);
  if (args.store) {
    const Threads& own = args.store->threads;
    const CheckedStore store(*args.store, own.count || own.pool ? own : args.threads);
    check_store_apart(args, *args.store);
    store.execute();
  }
  run.execute(args.poll);
}

}  // namespace sinkwell::borrowed
