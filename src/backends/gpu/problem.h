#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/gpu/side.h"
#include "core/batch.h"
#include "core/lengths.h"
#include "core/mixing.h"

// What the kernels are given. It is all plain data, whose pointers are to device memory.
namespace sinkwell::gpu {

/// The most channels that a score runs over. Sixteen queries of them fit any device's shared
/// memory.
inline constexpr int kMostScored = 768;
/// A product takes so many channels at a time, and heads are padded to them.
inline constexpr int kDepth = 16;

/// A token's page, and its offset in the page.
struct Place {
  Index page = 0;
  Index offset = 0;
};

struct Node {
  std::int32_t parent = -1;
  std::int32_t depth = 0;
};

/// One sequence's pages of one layer of a cache: the addresses of those of its sink tokens, and
/// then a ring of the others, so that an entry stays where it is while a window slides.
struct OwnPages {
  const Index* addresses = nullptr;
  /// The ring's size, which is a power of two, less 1.
  Index ring_mask = 0;

  [[nodiscard]] constexpr Index entry_of(Index cell, Index sink_cells) const {
    return cell < sink_cells ? cell : sink_cells + ((cell - sink_cells) & ring_mask);
  }
};

/// What a sequence's tokens are counted in. It fills a word, so that a span has no padding.
enum class Paging : std::int64_t {  // NOLINT(performance-enum-size)
  own_pages,
  /// The page `row`.
  one_page,
  /// All pages, one after another.
  all_pages,
  /// The pages, or the slots, in its row of the table.
  listed_pages,
  listed_slots,
};

/// One sequence of a call.
struct Span : Extent {
  /// That of its first query.
  Index first_position = 0;
  /// What `shift` is for the other keys.
  Index sink_shift = 0;
  Paging paging = Paging::own_pages;
  /// Null for a chain. A tree's nodes are stored in their order, like the tokens of a chain.
  const Node* nodes = nullptr;
  Index deepest = 0;
  /// For `Rule::in_span`.
  Index span_end = 0;

  /// How far one of its tokens stands from the first.
  [[nodiscard]] constexpr Index depth_of(Index token) const {
    return nodes == nullptr ? token : nodes[token].depth;
  }
};

/// RoPE, from frequencies in `Rotation`'s fixed point or from a caller's tables.
struct Rotary {
  int pairs = 0;
  /// The first channel that is rotated.
  int first = 0;
  bool interleaved = false;
  /// Whether each query is rotated at its own position, rather than all at the first's.
  bool queries_advance = true;
  /// Whether a query stands elsewhere as seen from the sink tokens.
  bool streaming = false;
  const std::uint64_t* turns = nullptr;
  float magnitude = 1;
  Matrix cos = {};
  Matrix sin = {};
};

/// The queries as the attention kernel reads them: rows of aligned chunks of the keys' operand
/// type. They are the caller's own if those will do, and are otherwise prepared in scratch.
struct QueryRows {
  /// These count bytes.
  Index base = 0;
  Index token_stride = 0;
  Index head_stride = 0;
  /// To the same query as the sink tokens see it.
  Index sink_offset = 0;
  int chunks = 0;
  bool prepared = false;

  /// Where keys have outliers, a row's chunks are followed by its channels before mixing, in
  /// float32 and over `Side::mixed`: two for each tag.
  [[nodiscard]] constexpr Index pairs_offset() const { return Index{chunks} * kChunkBytes; }
};

/// The listed keys that one query sees among the sink tokens, or among the others, in order. They
/// lie in runs of a block each, but the first and the last may be shorter.
struct ListedRuns {
  /// Where in `Lists::starts` the first run's position is.
  Index first_run = 0;
  std::int32_t first_length = 0;
  std::int32_t keys = 0;
};

/// A call's `select`. To the kernels, a query's listed keys are a sequence of their own, with full
/// attention. So a block of threads has the rows of only one token.
struct Lists {
  /// [tokens, heads, sink tokens or others]. Null without `select`.
  const ListedRuns* runs = nullptr;
  const Index* starts = nullptr;
  /// `kv_heads` or 1, and 0 without `select`.
  int heads = 0;
  int block = 1;

  [[nodiscard]] constexpr bool are_given() const { return heads > 0; }
};

/// How attention is cut into blocks of threads. The cuts decide the speed and never the bits.
struct Tiling {
  /// A block takes so many rows, a power of two, and so many channels of their values.
  int rows = 0;
  int width = 0;
  /// Which of the vendor's kernels.
  int kernel = 0;
};

/// `kMixingSigns`, with a bit for each that is negative.
using SignBits = std::array<std::uint32_t, kMaxHeadDim / 32>;
inline constexpr SignBits kSignBits = [] {
  SignBits bits{};
  for (std::size_t i = 0; i < kMixingSigns.size(); ++i) {
    bits[i / 32] |= (kMixingSigns[i] < 0 ? 1U : 0U) << i % 32;
  }
  return bits;
}();

/// One checked call. Null pointers and a softcap of 0 mean "not given".
struct Problem {
  Rule rule = Rule(0, {}, {}, {});
  int kv_heads = 0;
  /// Query heads per KV head.
  int group = 1;
  int batch = 0;
  /// These three have an element for each sequence. A mask has a stride of 0 where it repeats.
  const Span* spans = nullptr;
  const OwnPages* own_pages = nullptr;
  const ConstTensor* masks = nullptr;
  bool has_masks = false;

  Side keys = {};
  Side values = {};
  OutlierFormat outliers = {};
  Index page_size = 0;
  Integers<2> table = {};
  Lists lists = {};

  ConstTensor query = {};
  ConstTensor value_query = {};
  Tensor out = {};
  float* lse = nullptr;
  ConstTensor key = {};
  ConstTensor value = {};
  /// For a store alone: where each new token goes, in place of `spans`.
  Integers<1> slots = {};
  /// 1 + the slot that comes more than once, or 0. The check of the slots writes it.
  std::uint64_t* padding_slot = nullptr;
  /// New keys and values are divided by these, and if `descale_new` by the descales.
  float key_scale = 1;
  float value_scale = 1;
  bool descale_new = false;

  Rotary rotary = {};
  float scale = 1;
  float softcap = 0;
  const float* sinks = nullptr;
  /// [sequences, query heads]
  Matrix alibi_slopes = {};
  Matrix mask_scales = {};
  /// [sequences, kv_heads]
  Matrix q_descale = {};
  Matrix k_descale = {};
  Matrix v_descale = {};
  SignBits mixing_signs = kSignBits;

  /// While this is not 0, no kernel does anything.
  const std::uint64_t* refused = nullptr;
  /// If given, the attention kernel then tells the host here.
  std::uint64_t* report = nullptr;

  /// The rest is the plan's.
  QueryRows query_rows = {};
  Tiling tiling = {};
  /// If the result is left to the merge: [tokens, query heads, most_states, state_floats].
  float* states = nullptr;
  int most_states = 1;

  /// Where `value_query` starts in a prepared row.
  [[nodiscard]] constexpr int value_query_offset() const { return (keys.channels + 63) & -64; }
  /// Of a row, padding included.
  [[nodiscard]] constexpr int query_channels() const {
    const bool both = value_query.data != nullptr;
    return ((both ? value_query_offset() + values.channels : keys.channels) + kDepth - 1) & -kDepth;
  }
  /// Those that follow them: see `QueryRows::pairs_offset`.
  [[nodiscard]] constexpr int query_pair_floats() const {
    return outliers.words == 0 ? 0 : (2 * outliers.tags() + 3) & -4;
  }
  /// One row's softmax state is its weighted values, its weights' sum and its reference.
  [[nodiscard]] constexpr int state_floats() const { return ((values.channels + 1) & -2) + 2; }

  /// The number of the first block of rows of sequence `index`, which starts at `first_query`.
  /// Allowing each sequence one spare block saves a running sum over the batch.
  [[nodiscard]] constexpr int first_block(Index first_query, int index) const {
    return static_cast<int>(first_query) * group / tiling.rows + index;
  }
  /// With lists.
  [[nodiscard]] constexpr int blocks_per_token() const { return (group - 1) / tiling.rows + 1; }
  [[nodiscard]] constexpr int row_blocks() const {
    return lists.are_given() ? static_cast<int>(query.shape[0]) * blocks_per_token()
                             : first_block(query.shape[0], batch);
  }
  /// Values that are wider than a block's are shared by several, which each make the scores.
  [[nodiscard]] constexpr int slices() const { return (values.channels - 1) / tiling.width + 1; }
  [[nodiscard]] constexpr Index blocks() const { return Index{row_blocks()} * kv_heads * slices(); }

  /// The heads that the kernel before the attention writes: new keys, new values and queries.
  [[nodiscard]] constexpr std::array<Index, 3> heads_to_prepare() const {
    const Index versions = query_rows.sink_offset == 0 ? 1 : 2;
    return {key.shape[0] * kv_heads, value.shape[0] * kv_heads,
            query_rows.prepared ? query.shape[0] * query.shape[1] * versions : 0};
  }
  /// The floats of shared memory in which a warp works on one head. Quantising to int4 takes
  /// room for four.
  [[nodiscard]] constexpr int head_floats() const {
    const bool clips = (keys.is_scaled() && keys.dtype == DType::q4_0) ||
                       (values.is_scaled() && values.dtype == DType::q4_0);
    return std::max(query_channels(), state_floats()) * (clips ? 4 : 1);
  }
};

/// Attention over separate sets of keys, to be joined.
struct Join {
  const Merge::Part* parts = nullptr;
  Index count = 0;
  Tensor out = {};
  float* lse = nullptr;
};

}  // namespace sinkwell::gpu
