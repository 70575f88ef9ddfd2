#pragma once

#include "backends/cuda/device/elements.h"

// Finds a call's sequences, and their keys in memory.
namespace sinkwell::cuda {

SINKWELL_DEVICE bool is_refused(const Problem& problem) {
  return problem.refused != nullptr && *problem.refused != 0;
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

/// A sequence holds fewer than 2^32 tokens at a time, so the division is a short one.
SINKWELL_DEVICE Place place_of(const Problem& problem, const Span& span, Index key) {
  const Index token = problem.rule.is_sink(key) ? key : key + span.shift;
  if (problem.table.data == nullptr) return {span.row, token};
  const Index column = static_cast<unsigned>(token) / static_cast<unsigned>(problem.page_size);
  return {integer_at(problem.table, span.row, span.first_column + column),
          token - column * problem.page_size};
}

SINKWELL_DEVICE Index head_address(const Panels& panels, Place place, Index head) {
  return panels.base + place.page * panels.page_stride + head * panels.head_stride;
}

SINKWELL_DEVICE Chunk* token_in(const Panels& panels, Place place, Index head) {
  return reinterpret_cast<Chunk*>(head_address(panels, place, head) +
                                  place.offset * panels.token_stride);
}

SINKWELL_DEVICE float* scale_in(const Panels& panels, Place place, Index head) {
  return reinterpret_cast<float*>(head_address(panels, place, head) + panels.scales_offset) +
         place.offset;
}

/// The rows that one block of threads attends. A KV head's rows are the sequence's tokens x its
/// query heads.
struct RowBlock {
  Span span;
  int sequence;
  int kv_head;
  int first_row;
  /// 0 for a spare block.
  int rows;
  int first_token;
  int tokens;
  /// Covers the positions of the rows' tokens.
  Range positions;

  [[nodiscard]] SINKWELL_DEVICE Rule rule(const Problem& problem) const {
    return problem.rule.with_keys({0, span.keys});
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
};

/// Blocks count back from the last rows, which in a causal call are the costliest.
SINKWELL_DEVICE RowBlock find_block(const Problem& problem) {
  const auto heads = static_cast<unsigned>(problem.kv_heads);
  const Index number = problem.blocks() - 1 - block_index().x / heads;
  const auto first_block = [&](int i) {
    return problem.first_block(problem.spans[i].first_query, i);
  };
  RowBlock block{};
  block.sequence = sequence_holding(problem, number, first_block);
  block.span = problem.spans[block.sequence];
  block.kv_head = static_cast<int>(block_index().x % heads);
  const Span& span = block.span;
  const Index first_row = (number - first_block(block.sequence)) * block_rows(problem.dim);
  const Index left = span.queries * problem.group - first_row;
  if (first_row < 0 || left <= 0) return block;

  block.first_row = static_cast<int>(first_row);
  block.rows = static_cast<int>(std::min<Index>(left, block_rows(problem.dim)));
  block.first_token = block.token_of(problem, 0);
  const Index end = block.token_of(problem, block.rows - 1) + 1;
  block.tokens = static_cast<int>(end) - block.first_token;
  // A node's depth is at most its index.
  const Range depths = span.nodes == nullptr ? Range{block.first_token, end}
                                             : Range{0, std::min(end, span.deepest + 1)};
  block.positions = depths.shifted(span.first_position());
  return block;
}

}  // namespace sinkwell::cuda
