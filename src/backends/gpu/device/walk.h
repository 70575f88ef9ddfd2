#pragma once

#include "backends/gpu/device/state.h"

// A block's way through one segment. This is the only place where the kernels consult the rule.
namespace sinkwell::gpu {

inline constexpr int kTileKeys = kPageTokens;
inline constexpr int kSegmentTiles = kSegmentTokens / kTileKeys;

/// The keys from `begin` up to `end`, counted from a segment's first position.
struct alignas(4) Keys {
  std::int16_t begin;
  std::int16_t end;

  [[nodiscard]] SINKWELL_DEVICE bool holds(int key) const { return begin <= key && key < end; }
  /// Of the tile that starts at `first`.
  [[nodiscard]] SINKWELL_DEVICE bool holds_all(int first) const {
    return begin <= first && first + kTileKeys <= end;
  }
  [[nodiscard]] SINKWELL_DEVICE bool holds_any(int first) const {
    return first < end && begin < first + kTileKeys;
  }
};

/// One turn of the kernel's loop. Each path through a tree has its own keys at the nodes'
/// positions, so a tile that holds nodes is taken once for each token, and hidden from the others.
struct Pass {
  static constexpr int kEveryToken = -1;

  int first_key;
  int token;
};

/// What a row needs in the current segment.
struct alignas(16) RowNotes {
  Keys keys;
  /// -1 for a row that is only padding.
  int token;
  /// For ALiBi: from the segment's first position to the query, and the slope in base 2.
  float distance;
  float slope;

  [[nodiscard]] SINKWELL_DEVICE Keys seen_in(Pass pass) const {
    return pass.token == Pass::kEveryToken || pass.token == token ? keys : Keys{0, 0};
  }
};

/// Listed keys do not follow each other, so their ALiBi goes the way of a mask.
SINKWELL_DEVICE bool has_mask(const Problem& problem, const RowBlock& block) {
  if (problem.lists.are_given()) return problem.alibi_slopes.data != nullptr;
  return problem.has_masks && problem.masks[block.sequence].data != nullptr;
}

/// What a mask adds to a logit. Only -inf hides a key, so the lowest float stays finite in base 2.
SINKWELL_DEVICE float bias_of(const Problem& problem, const RowBlock& block, int token, int head,
                              Index key) {
  if (problem.lists.are_given()) {
    const Index position = block.position_of_key(problem, key);
    const Index own = block.span.first_position + block.span.depth_of(token);
    const auto distance =
        static_cast<float>(problem.rule.apparent_position(own, position) - position);
    return -(factor_at(problem.alibi_slopes, block.sequence, head) * kLog2E) * fabsf(distance);
  }
  const ConstTensor& mask = problem.masks[block.sequence];
  const Index index = head_of(mask, token, head) + key * mask.strides[2];
  if (mask.dtype == DType::boolean) {
    return static_cast<const std::uint8_t*>(mask.data)[index] != 0 ? 0 : -kInfinity;
  }
  const float term = load_as(mask.dtype, mask.data, index);
  const float bias = term * (factor_at(problem.mask_scales, block.sequence, head) * kLog2E);
  return term != -kInfinity && bias < kNoReference / 2 ? kNoReference / 2 : bias;
}

struct Walk {
  SINKWELL_DEVICE Walk(const Problem& problem, const RowBlock& block, int segment) {
    const Rule rule = block.rule(problem);
    const Range keys = VisibleSegments(rule, block.positions)[segment];
    origin = keys.begin - Grid<kSegmentTokens>(rule).slot_of(keys.begin);
    some = {static_cast<std::int16_t>(keys.begin - origin),
            static_cast<std::int16_t>(keys.end - origin)};
    Range common = intersect(rule.keys_around(block.positions.begin, origin),
                             rule.keys_around(block.positions.end - 1, origin));
    if (const Index nodes = block.span.first_position;
        block.span.nodes != nullptr && block.listed == nullptr && nodes < keys.end) {
      first_with_nodes = static_cast<int>(std::max(nodes, keys.begin) - origin) & -kTileKeys;
      common.end = std::min(common.end, origin + first_with_nodes);
    }
    every = within(has_mask(problem, block) ? Range{} : common);
    const float descale = factor_at(problem.q_descale, block.sequence, block.kv_head) *
                          stored_descale(problem, block.sequence, block.kv_head);
    scale = problem.scale * descale * static_cast<float>(problem.keys.mixed) *
            (problem.softcap == 0 ? kLog2E : 1 / problem.softcap);
  }

  [[nodiscard]] SINKWELL_DEVICE Pass first_pass(const RowBlock& block) const {
    return first_pass_at(block, some.begin & -kTileKeys);
  }
  [[nodiscard]] SINKWELL_DEVICE Pass after(const RowBlock& block, Pass pass) const {
    if (pass.token != Pass::kEveryToken && pass.token < block.last_token) {
      return {pass.first_key, pass.token + 1};
    }
    return first_pass_at(block, pass.first_key + kTileKeys);
  }
  /// False after the last.
  [[nodiscard]] SINKWELL_DEVICE bool has(Pass pass) const { return pass.first_key < some.end; }

  /// What one of the sequence's tokens sees of the segment.
  [[nodiscard]] SINKWELL_DEVICE Keys keys_of(const Problem& problem, const RowBlock& block,
                                             int token) const {
    const Index position = block.span.first_position + block.span.depth_of(token);
    return within(block.rule(problem).keys_around(position, origin));
  }

  /// The keys that some row sees in a pass.
  [[nodiscard]] SINKWELL_DEVICE Keys wanted_in(const Problem& problem, const RowBlock& block,
                                               Pass pass) const {
    return pass.token == Pass::kEveryToken ? some : keys_of(problem, block, pass.token);
  }

  [[nodiscard]] SINKWELL_DEVICE RowNotes notes_of(const Problem& problem, const RowBlock& block,
                                                  int row) const {
    if (row >= block.rows) return {{0, 0}, -1, 0, 0};
    const int token = block.token_of(problem, row);
    const Index position = block.span.first_position + block.span.depth_of(token);
    if (block.listed != nullptr) return {keys_of(problem, block, token), token, 0, 0};
    return {keys_of(problem, block, token), token,
            static_cast<float>(problem.rule.apparent_position(position, origin) - origin),
            factor_at(problem.alibi_slopes, block.sequence, block.head_of(problem, row)) * kLog2E};
  }

  /// Where a key lies. At a node's position it is that of the token's ancestor that stands there.
  [[nodiscard]] SINKWELL_DEVICE Place place_of(const Problem& problem, const RowBlock& block,
                                               int key, int token) const {
    const Span& span = block.span;
    Index stored = block.position_of_key(problem, origin + key);
    if (block.listed != nullptr) token = block.first_token;
    if (const Index depth = stored - span.first_position;
        token != Pass::kEveryToken && span.nodes != nullptr && depth >= 0) {
      while (span.nodes[token].depth > depth) token = span.nodes[token].parent;
      stored = span.first_position + token;
    }
    return gpu::place_of(problem, span, block.pages, stored);
  }

  /// The position of the segment's key 0.
  Index origin;
  /// The keys that some row sees, and committed ones that every row sees.
  Keys some;
  Keys every;
  /// The first key of the first tile that holds a tree's nodes.
  int first_with_nodes = kSegmentTokens;
  /// Takes a score to a logit, or to the argument of the softcap's tanh.
  float scale;

 private:
  [[nodiscard]] SINKWELL_DEVICE Pass first_pass_at(const RowBlock& block, int first_key) const {
    return {first_key, first_key < first_with_nodes ? Pass::kEveryToken : block.first_token};
  }

  [[nodiscard]] SINKWELL_DEVICE Keys within(Range keys) const {
    const Range both = intersect(keys.shifted(-origin), {some.begin, some.end});
    if (both.empty()) return {0, 0};
    return {static_cast<std::int16_t>(both.begin), static_cast<std::int16_t>(both.end)};
  }
};

}  // namespace sinkwell::gpu
