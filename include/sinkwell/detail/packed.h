#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "sinkwell/cuda.h"
#include "sinkwell/layer.h"
#include "sinkwell/tensor.h"

// For sinkwell's own Python binding. This is no part of the interface, and may change.
//
// A host that hands out blocks of memory, and never looks inside them, can have them hold a cache's
// pages. Attention then has the speed and the bits of a `Cache` on the CPU. Of the `Layer`, only
// the heads, the storage and the window are used. Each function throws ArgumentError before it
// writes.
namespace sinkwell::detail::packed {

/// One layer's memory. A block holds a whole number of pages, and may start with any contents.
struct Blocks {
  /// [blocks, bytes of a block], as booleans.
  BasicTensor<void, 2> bytes = {};
  /// In a block.
  std::int64_t tokens = 0;
};

/// The tokens in a page.
std::int64_t page_tokens();
/// What a block needs for each token of each KV head.
std::int64_t token_bytes(const Layer& layer);

/// Token i goes to slot `slots[i]`, which is its block * `Blocks::tokens` + its place there. A slot
/// of -1 takes nothing, and one that is repeated keeps the last of its tokens.
void store(const Layer& layer, const Blocks& blocks, const ConstTensor& key,
           const ConstTensor& value, const cuda::Integers<1>& slots);

/// Fields without a comment are as in `sinkwell::AttentionArgs`.
struct AttentionArgs {
  /// Sequence i has the rows from `offsets[i]` to `offsets[i + 1]`. Other rows are left alone.
  cuda::Integers<1> offsets = {};
  /// Each sequence's keys, which are stored already. Its queries stand at the last of them.
  cuda::Integers<1> lengths = {};
  /// [sequences, blocks]. Only the blocks that a query sees need be valid.
  cuda::Integers<2> table = {};
  /// Otherwise a query sees as far ahead as it does behind.
  bool causal = true;
  ConstTensor query = {};
  Tensor out = {};
  std::optional<double> scale = std::nullopt;
  std::optional<double> softcap = std::nullopt;
  std::optional<std::span<const float>> sinks = std::nullopt;
  std::optional<std::span<const float>> alibi_slopes = std::nullopt;
  std::function<void()> poll = nullptr;
};

/// A thread's calls share their plan for as long as the offsets and lengths stay the same.
void attention(const Layer& layer, const Blocks& blocks, const AttentionArgs& args);

}  // namespace sinkwell::detail::packed
