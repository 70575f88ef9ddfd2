#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/elements.h"
#include "core/layer.h"
#include "core/lengths.h"
#include "core/listed_keys.h"
#include "core/mask_tiles.h"
#include "core/page_view.h"
#include "sinkwell/tree.h"

// The one form that every call has once its front end has checked it. Nothing here owns memory.
// Null pointers, tensors without data and a softcap of 0 mean "not given".
namespace sinkwell {

class PageStore;

/// One sequence of a batch, as the host knows it.
struct SequenceView {
  /// Where its keys lie, if they are in sinkwell's own pages.
  PageView pages = {};
  /// Where the step's tokens are stored. A chain's are its positions. A tree's nodes are stored in
  /// their order as if they were a chain, and those that are kept move at commit. Over a caller's
  /// keys, these are the queries' positions.
  Range places;
  /// Where the first of them is on the token axis of the call's tensors.
  Index first_token = 0;
  /// Null for a chain.
  const Tree* tree = nullptr;
  /// For `Rule::in_span`, if the tokens are one span. See `StepState::pieces`.
  Index span_end = 0;

  /// The rest is for a caller's keys. Key j is token first_key + j: of the pages in `page_table`,
  /// of `slots`, or with neither, of all pages one after another.
  Range keys{0, 2 * kMaxLength};
  Index first_key = 0;
  const std::int32_t* page_table = nullptr;
  const std::int64_t* slots = nullptr;
  Factors key_scales = {};
  Factors value_scales = {};
  /// In place of the batch's.
  const float* alibi_slopes = nullptr;
  const ConstTensor* mask = nullptr;
  const detail::MaskTiles* mask_tiles = nullptr;
  Factors mask_scales = {};

  [[nodiscard]] Rule rule(const CheckedLayer& layer) const {
    return layer.rule.with_keys(keys).in_span(span_end);
  }

  /// The position of one of its tokens, which count from 0.
  [[nodiscard]] Index position_of(Index token) const {
    return places.begin + (tree == nullptr ? token : tree->depths()[token]);
  }

  /// Where the key at `position` is stored, as one of its tokens sees it.
  [[nodiscard]] Index place_of(Index position, Index token) const {
    if (tree == nullptr || position < places.begin) return position;
    while (position_of(token) > position) token = tree->parents()[token];
    return places.begin + token;
  }

  /// The least range that covers the positions of some of its tokens.
  [[nodiscard]] Range positions_of(Range tokens) const {
    if (tree == nullptr) return tokens.shifted(places.begin);
    Range positions;
    for (Index token = tokens.begin; token < tokens.end; ++token) {
      positions = hull(positions, Range{0, 1}.shifted(position_of(token)));
    }
    return positions;
  }
};

/// Tokens to write into a caller's pages, each divided by its scale.
struct SlotTokens {
  ConstTensor key = {};
  ConstTensor value = {};
  /// Where each goes, or -1 for nowhere. The back end checks these numbers.
  Integers<1> slots = {};
  Factors key_scales = {};
  Factors value_scales = {};
};

struct SlotStore {
  Pages key_pages = {};
  Pages value_pages = {};
  std::span<const SlotTokens> tokens = {};
  bool has_slots_on_device = false;
};

/// Keys and values that the caller owns.
struct CallerKeys {
  ConstPages key_pages = {};
  ConstPages value_pages = {};
  /// Its product with a value joins the score.
  std::optional<ConstTensor> value_query = std::nullopt;
  /// What to store first.
  const SlotStore* store = nullptr;
};

/// The sequences as arrays in the device's memory, which the back end reads and checks. The batch's
/// `key` and `value` are appended to the caller's pages.
struct SequenceArrays {
  Lengths lengths = {};
  /// The caller's pages, to append to.
  Pages key_pages = {};
  Pages value_pages = {};
  /// [positions, pairs]
  Matrix rotary_cos = {};
  Matrix rotary_sin = {};
  bool rotary_interleaved = true;
  /// [sequences, kv_heads]
  Matrix q_descale = {};
  Matrix k_descale = {};
  Matrix v_descale = {};
  /// [sequences, query heads]
  Matrix alibi_slopes = {};
  /// The most keys that one query sees.
  Index reach = 2 * kMaxLength;
};

/// One layer's attention for some sequences.
struct Batch {
  /// The rule and the heads, and the storage and RoPE of sinkwell's own pages.
  const CheckedLayer& layer;
  /// Query heads per KV head. 0 in a step's batch that only stores, and has no queries.
  Index group = 1;
  ConstTensor query = {};
  ConstTensor key = {};
  ConstTensor value = {};
  Tensor out = {};
  float* lse = nullptr;
  double scale = 1;
  double softcap = 0;
  const float* sinks = nullptr;
  const float* alibi_slopes = nullptr;

  /// One of these two describes the sequences.
  std::span<const SequenceView> sequences = {};
  const SequenceArrays* arrays = nullptr;

  /// Where the keys lie: with the caller, in a cache's pool, or with neither in a ring.
  const CallerKeys* caller = nullptr;
  const PageStore* pool = nullptr;
  /// Batches with the same number, other than 0, are layers of one step. They have the same
  /// `sequences` at the same places, so a plan for one serves all layers of its kind.
  std::uint64_t step = 0;
  /// Among the cache's layers.
  Index layer_index = 0;
  /// Its ids have been checked.
  const Selection* selection = nullptr;
};

/// Attention over separate sets of keys, to be joined.
struct Merge {
  struct Part {
    ConstTensor out;
    const float* lse;
  };

  std::span<const Part> parts;
  Tensor out;
  float* lse;
};

}  // namespace sinkwell
