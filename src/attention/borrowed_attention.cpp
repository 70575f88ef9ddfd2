#include <iterator>
#include <optional>
#include <vector>

#include "attention/borrowed_store.h"
#include "attention/call_checks.h"
#include "attention/run.h"
#include "attention/tensor_checks.h"
#include "core/float_mode.h"
#include "core/refusal.h"
#include "sinkwell/borrowed.h"

namespace sinkwell::borrowed {
namespace {

/// The layer whose pages the caller's tiles are packed into. With a value query, a key is followed
/// by its value.
CheckedLayer checked_layer(const AttentionArgs& args) {
  check_pages("attention", args.key_pages, args.value_pages);
  const Index value_dim = args.value_pages.shape[3];
  const Index scored = args.key_pages.shape[3] + (args.value_query ? value_dim : 0);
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

  CheckedLayer layer({.kv_heads = args.key_pages.shape[2],
                      .head_dim = scored,
                      .value_dim = value_dim,
                      .storage = {cpu::storage_for(args.key_pages.dtype),
                                  cpu::storage_for(args.value_pages.dtype)}});
  layer.rule = Rule(args.sink_tokens, args.window, args.chunk, args.ahead);
  return layer;
}

cpu::Problem checked_problem(const AttentionArgs& args, const CheckedLayer& layer) {
  cpu::Problem problem =
      checked_call({args.query, args.out, args.lse, args.scale, args.softcap, args.sinks}, layer,
                   args.query.shape[0], args.key_pages.shape[3]);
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
  if (entry.mask) check_mask(entry, *entry.mask, args.out);
  check_scales("key_scales", entry.key_scales, args.key_pages.shape[2], -kLargestOption);
  check_scales("value_scales", entry.value_scales, args.key_pages.shape[2], -kLargestOption);
  checked_slopes("alibi_slopes", entry.alibi_slopes, args.query.shape[1]);

  const SequenceView view{
      .places = {offset, offset + entry.queries}, .first_token = first_row, .entry = &entry};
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
  Run run(problem, views);
  if (args.store) {
    const CheckedStore store(*args.store);
    check_store_apart(args, *args.store);
    store.execute();
  }
  run.execute(args.poll);
}

}  // namespace sinkwell::borrowed
