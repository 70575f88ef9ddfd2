#pragma once

#include "backends/gpu/device/elements.h"

// Finds a call's sequences, and their keys in memory.
namespace sinkwell::gpu {

SINKWELL_DEVICE bool is_refused(const Problem& problem) {
  return problem.refused != nullptr && *problem.refused != 0;
}

/// The same, for the attention kernel, which also says why a graph's step did nothing.
SINKWELL_DEVICE bool reports_refusal(const Problem& problem) {
  if (!is_refused(problem)) return false;
  if (problem.report != nullptr && thread_index() + block_index().x + block_index().y == 0) {
    *problem.report = *problem.refused;
  }
  return true;
}

/// The last sequence whose `start` is at most `wanted`, or else the first.
template <class Start>
SINKWELL_DEVICE int sequence_holding(const Problem& problem, Index wanted, const Start& start) {
  int found = 0;
  for (int end = problem.batch; end - found > 1;) {
    const int middle = found + (end - found) / 2;
    if (start(middle) <= wanted) {
      found = middle;
    } else {
      end = middle;
    }
  }
  return found;
}

/// The sequence that holds a row of `query`, if any does.
SINKWELL_DEVICE int sequence_asking(const Problem& problem, Index token) {
  return sequence_holding(problem, token, [&](int i) { return problem.spans[i].first_query; });
}

SINKWELL_DEVICE OwnPages own_pages_of(const Problem& problem, int sequence) {
  return problem.own_pages == nullptr ? OwnPages{} : problem.own_pages[sequence];
}

SINKWELL_DEVICE Place place_of(const Problem& problem, const Span& span, const OwnPages& pages,
                               Index key) {
  if (span.paging == Paging::own_pages) {
    const PageGrid grid(problem.rule);
    return {pages.addresses[pages.entry_of(grid.cell_of(key), grid.sink_cells())],
            grid.slot_of(key)};
  }
  Index token = key + (problem.rule.is_sink(key) ? span.sink_shift : span.shift);
  if (span.paging == Paging::one_page) return {span.row, token};
  if (span.paging == Paging::listed_slots) token = integer_at(problem.table, span.row, token);
  const Index page = token / problem.page_size;
  return {span.paging == Paging::listed_pages ? integer_at(problem.table, span.row, page) : page,
          token - page * problem.page_size};
}

SINKWELL_DEVICE Index head_address(const Side& side, Place place, Index head) {
  return side.base + place.page * side.page_stride + head * side.head_stride;
}

/// The address of the first byte of a token's row. It is never 0.
SINKWELL_DEVICE Index token_in(const Side& side, Place place, Index head) {
  return head_address(side, place, head) + place.offset * side.token_stride +
         (side.swizzled ? (place.offset & (kLineChunks - 1)) * kChunkBytes : 0);
}

SINKWELL_DEVICE float* scale_in(const Side& side, Place place, Index head) {
  return at_address<float>(head_address(side, place, head) + side.scales_offset) + place.offset;
}

/// A key's outliers follow the page's scales.
SINKWELL_DEVICE std::uint32_t* outlier_in(const Side& side, Place place, Index head, int word) {
  return reinterpret_cast<std::uint32_t*>(scale_in(side, place, head)) + (1 + word) * kPageTokens;
}

/// The rows that one block of threads attends. A KV head's rows are the sequence's tokens x its
/// query heads.
struct RowBlock {
  /// `own_first_row` is a multiple of the tiling's rows, counted with lists from its token's first.
  SINKWELL_DEVICE RowBlock(const Problem& problem, int own_sequence, int own_kv_head,
                           int own_first_row)
      : span(problem.spans[own_sequence]),
        pages(own_pages_of(problem, own_sequence)),
        sequence(own_sequence),
        kv_head(own_kv_head),
        first_row(own_first_row),
        sink_tokens(problem.rule.sink_tokens()) {
    const int left = static_cast<int>(span.queries) * problem.group - first_row;
    if (first_row < 0 || left <= 0) return;
    rows = std::min(left, problem.tiling.rows);
    first_token = token_of(problem, 0);
    if (const Lists& lists = problem.lists; lists.are_given()) {
      rows = std::min(rows, (first_token + 1) * problem.group - first_row);
      listed =
          lists.runs + 2 * ((span.first_query + first_token) * lists.heads + kv_head % lists.heads);
      sink_tokens = listed[0].keys;
    }
    last_token = token_of(problem, rows - 1);
    const Index end = last_token + 1;
    // A node's depth is at most its index.
    const Range depths =
        span.nodes == nullptr ? Range{first_token, end} : Range{0, std::min(end, span.deepest + 1)};
    positions = depths.shifted(span.first_position);
    segments = static_cast<int>(VisibleSegments(rule(problem), positions).size());
    states = std::clamp(segments, 1, problem.most_states);
  }

  /// With lists, it and all that follows from it count the listed keys, and not positions.
  [[nodiscard]] SINKWELL_DEVICE Rule rule(const Problem& problem) const {
    if (listed == nullptr) return problem.rule.with_keys({0, span.keys}).in_span(span.span_end);
    return Rule(sink_tokens, {}, {}, {}).with_keys({0, sink_tokens + listed[1].keys});
  }
  [[nodiscard]] SINKWELL_DEVICE Index position_of_key(const Problem& problem, Index key) const {
    if (listed == nullptr) return key;
    const ListedRuns& runs = listed[key < sink_tokens ? 0 : 1];
    const Index* starts = problem.lists.starts + runs.first_run;
    const auto own = static_cast<int>(key < sink_tokens ? key : key - sink_tokens);
    const int later = own - runs.first_length;
    const int size = problem.lists.block;
    return later < 0 ? starts[0] + own : starts[1 + later / size] + later % size;
  }
  [[nodiscard]] SINKWELL_DEVICE int token_of(const Problem& problem, int row) const {
    return (first_row + row) / problem.group;
  }
  [[nodiscard]] SINKWELL_DEVICE int head_of(const Problem& problem, int row) const {
    return kv_head * problem.group + (first_row + row) % problem.group;
  }
  /// The row's index in the call's [tokens, query heads].
  [[nodiscard]] SINKWELL_DEVICE Index index_of(const Problem& problem, int row) const {
    return (span.first_query + token_of(problem, row)) * problem.query.shape[1] +
           head_of(problem, row);
  }
  /// The address of the row's query, as `key` sees it.
  [[nodiscard]] SINKWELL_DEVICE Index query_of(const Problem& problem, int row, Index key) const {
    const QueryRows& all = problem.query_rows;
    return all.base + (span.first_query + token_of(problem, row)) * all.token_stride +
           head_of(problem, row) * all.head_stride + (key < sink_tokens ? all.sink_offset : 0);
  }

  /// The first state is the total of the sink logit and of as many segments as leave one for each
  /// of the others. Segments are merged in order, so any number of states gives the same bits.
  [[nodiscard]] SINKWELL_DEVICE int end_of_state(int state) const {
    return state < 0 ? 0 : segments - states + state + 1;
  }

  Span span;
  OwnPages pages;
  int sequence;
  int kv_head;
  int first_row;
  /// Those of `rule`.
  Index sink_tokens;
  /// The token's two, or null without lists.
  const ListedRuns* listed = nullptr;
  /// 0 for a spare block.
  int rows = 0;
  int first_token = 0;
  int last_token = 0;
  /// Covers the positions of the rows' tokens.
  Range positions;
  int segments = 0;
  int states = 0;
  /// Of the values, in this block's slice.
  int first_channel = 0;
};

/// The first axis of the attention kernel's grid is [blocks of rows, KV heads, slices]. Blocks
/// count back from the last rows, which in a causal call are the costliest.
SINKWELL_DEVICE RowBlock find_block(const Problem& problem) {
  const int own = static_cast<int>(block_index().x) / problem.slices();
  const int number = problem.row_blocks() - 1 - own / problem.kv_heads;
  int sequence = 0;
  int first_row = 0;
  if (problem.lists.are_given()) {
    const int token = number / problem.blocks_per_token();
    sequence = sequence_asking(problem, token);
    first_row = static_cast<int>(token - problem.spans[sequence].first_query) * problem.group +
                number % problem.blocks_per_token() * problem.tiling.rows;
  } else {
    const auto first_block = [&](int i) {
      return problem.first_block(problem.spans[i].first_query, i);
    };
    sequence = sequence_holding(problem, number, first_block);
    first_row = (number - first_block(sequence)) * problem.tiling.rows;
  }
  RowBlock block(problem, sequence, own % problem.kv_heads, first_row);
  block.first_channel = static_cast<int>(block_index().x) % problem.slices() * problem.tiling.width;
  return block;
}

/// The stored sides' descale in a score. With a value query it is the larger of the two, and the
/// prepared query has each side's share of it.
SINKWELL_DEVICE float stored_descale(const Problem& problem, int sequence, int kv_head) {
  const float keys = factor_at(problem.k_descale, sequence, kv_head);
  if (problem.value_query.data == nullptr) return keys;
  return fmaxf(fabsf(keys), fabsf(factor_at(problem.v_descale, sequence, kv_head)));
}

}  // namespace sinkwell::gpu
