#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/elements.h"
#include "core/grid.h"
#include "core/lengths.h"

// What the kernels are given. It is all plain data, whose pointers are to device memory.
namespace sinkwell::cuda {

constexpr bool is_head_size(Index dim) { return dim == 64 || dim == 128 || dim == 256; }
inline constexpr int kLargestHead = 256;

/// The rows that one block of threads attends: as many as leave their sums in registers.
constexpr int block_rows(int dim) { return dim == kLargestHead ? 64 : 128; }

/// The floats in one row's softmax state: its weighted values, its weights' sum, its reference.
constexpr int state_floats(int dim) { return dim + 2; }

/// Keys, or values, in a cache's pages or a caller's. Strides count bytes. A cache's page ids are
/// addresses: its base is 0 and its page stride 1.
struct Panels {
  Index base = 0;
  Index page_stride = 0;
  Index token_stride = 0;
  Index head_stride = 0;
  /// From a head's first token to its float32 scales, one for each token. 0 if there are none.
  Index scales_offset = 0;
};

/// A token's page, and its offset in the page.
struct Place {
  Index page = 0;
  Index offset = 0;
};

struct Node {
  std::int16_t parent = -1;
  std::int16_t depth = 0;
};

/// One sequence of a call.
struct Span : Extent {
  /// Where its pages start in its row of the table.
  Index first_column = 0;
  /// Null for a chain. A tree's nodes are stored in their order, like the tokens of a chain.
  const Node* nodes = nullptr;
  Index deepest = 0;

  [[nodiscard]] constexpr Index first_position() const { return keys - queries; }
  /// How far one of its tokens stands from the first.
  [[nodiscard]] constexpr Index depth_of(Index token) const {
    return nodes == nullptr ? token : nodes[token].depth;
  }
};

/// RoPE, from frequencies in `Rotation`'s fixed point or from a caller's tables.
struct Rotary {
  int pairs = 0;
  bool interleaved = false;
  /// Whether each query is rotated at its own position, rather than all at the first's.
  bool queries_advance = true;
  const std::uint64_t* turns = nullptr;
  float magnitude = 1;
  Matrix cos = {};
  Matrix sin = {};
};

/// One checked call. Null pointers and a softcap of 0 mean "not given".
struct Problem {
  Rule rule;
  int dim = 0;
  int kv_heads = 0;
  /// Query heads per KV head.
  int group = 1;
  int batch = 0;
  const Span* spans = nullptr;

  DType stored = DType::bf16;
  Panels keys = {};
  Panels values = {};
  Index page_size = 0;
  Integers<2> table = {};

  ConstTensor query = {};
  Tensor out = {};
  float* lse = nullptr;
  ConstTensor key = {};
  ConstTensor value = {};
  /// For a store alone: where each new token goes, in place of `spans`.
  Integers<1> slots = {};
  /// 1 + the slot that comes more than once, or 0. The check of the slots writes it.
  std::uint64_t* padding_slot = nullptr;
  /// New tokens are divided by these, and if `descale_new` by the descales.
  float key_scale = 1;
  float value_scale = 1;
  bool descale_new = false;

  Rotary rotary = {};
  float scale = 1;
  float softcap = 0;
  const float* sinks = nullptr;
  Matrix alibi_slopes = {};
  Matrix q_descale = {};
  Matrix k_descale = {};
  Matrix v_descale = {};

  /// If segments go to different blocks: [tokens, query heads, most_segments, state_floats].
  float* states = nullptr;
  /// What no block of rows, and no sequence, can exceed.
  Index most_segments = 0;
  Index most_queries = 0;
  /// Not 0 once a check on the device has failed.
  const std::uint64_t* refused = nullptr;

  /// The number of the first block of rows of sequence `index`, which starts at `first_query`.
  /// Allowing each sequence one spare block saves a running sum over the batch.
  [[nodiscard]] constexpr Index first_block(Index first_query, Index index) const {
    const Index rows = first_query * group;
    return (dim == kLargestHead ? rows / block_rows(kLargestHead) : rows / block_rows(0)) + index;
  }
  [[nodiscard]] constexpr Index blocks() const { return first_block(query.shape[0], batch); }
};

}  // namespace sinkwell::cuda
