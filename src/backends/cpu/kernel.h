#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "backends/cpu/problem.h"
#include "backends/cpu/scratch.h"

// Before version 16, Clang declares an Arm extension's intrinsics only if the whole file has it.
#if defined(__aarch64__) && (!defined(__clang__) || __clang_major__ >= 16)
#define SINKWELL_ARM_EXTENSIONS
#endif

namespace sinkwell::cpu {

/// The entry points of one instruction set. All run in the standard float mode.
struct Kernel {
  /// Rotates, converts and packs the keys and values of `places`, which lie in one page.
  void (*store)(const Problem&, const SequenceView&, Range kv_heads, Range places);

  /// Attends a block over all its segments and writes its output.
  void (*attend)(const Problem&, const RowBlock&, const Scratch&);

  /// The same work in parts, with the same bits. `states` is [segments, rows, state_floats]:
  /// `attend_segments` fills in some of the segments, and `merge` turns them all into output.
  void (*attend_segments)(const Problem&, const RowBlock&, Range segments, float* states,
                          const Scratch&);
  void (*merge)(const Problem&, const RowBlock&, float* states, const Scratch&);

  /// Converts some of the new tokens into a caller's pages.
  void (*store_in_slots)(const SlotStore&, const SlotTokens&, Range tokens);
  void (*merge_parts)(const Merge&, Index token);
  /// Copies one token of a caller's tensor, as row-major [heads, dim].
  void (*widen_token)(const ConstTensor&, Index token, float* to);
  detail::MaskTiles::Scan scan_mask;
  PanelOrder order;

  /// Puts a block of decoded keys, as [kRecallBlock, means], among its page's summaries. The keys
  /// are spoilt.
  void (*summarise)(const CheckedLayer&, float* keys, Index first_key, std::byte* summaries);
  /// Makes a weight for each mean and each spread from one token's queries for a KV head.
  void (*weigh_queries)(const Problem&, const SequenceView&, Index token, Index kv_head, float*);
  /// Scores a page's summaries with those weights, and meanwhile fetches `later` ones.
  std::array<float, kPageBlocks> (*match)(const SummaryFormat&, const float* weights,
                                          const std::byte* summaries, const std::byte* later);
};

struct Isa {
  std::string_view name;
  const Kernel* kernel = nullptr;
  /// Whether this machine can run it.
  bool runs = false;
  /// Whether it beats those listed before it on this processor.
  bool pays = false;
  /// Whether it must first agree with the best of the others on a small problem.
  bool needs_check = false;
};

/// The instruction sets of this build, from the plainest up.
std::span<const Isa> all_isas();

/// The one that SINKWELL_ISA names, or else the fastest, chosen once. Throws DeviceError.
const Isa& chosen_isa();

/// That of all pages in this process. Throws as `chosen_isa` does.
inline PageFormat chosen_format(const Layer& layer) { return {layer, chosen_isa().kernel->order}; }

}  // namespace sinkwell::cpu
