#pragma once

#include "backends/cpu/generic/block_attention.h"
#include "backends/cpu/generic/borrowed_reader.h"
#include "backends/cpu/generic/borrowed_rows.h"
#include "backends/cpu/generic/matching.h"
#include "backends/cpu/generic/page_reader.h"
#include "backends/cpu/generic/routines.h"
#include "backends/cpu/generic/storing.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// The instruction set's own file defines it, from `EntryPoints`.
extern const Kernel kKernel;

/// The `Kernel` of an instruction set. `Types` has its `RoutineTable`, its `Streams`, and a `Lease`
/// that lives while a thread multiplies.
template <class Types>
struct EntryPoints {
  static BlockAttention open(const Problem& problem, const RowBlock& block,
                             const Scratch& scratch) {
    return {problem, block, scratch, Types::kTable.for_keys(problem),
            Types::kTable.for_values(problem)};
  }

  template <class Use>
  static void with_reader(const Problem& problem, const RowBlock& block, const Scratch& scratch,
                          const Use& use) {
    [[maybe_unused]] const typename Types::Lease lease;
    if (problem.caller == nullptr) {
      PageReader reader(problem, block, scratch, Types::kStreams);
      use(reader);
    } else {
      BorrowedReader reader(problem, block, scratch);
      use(reader);
    }
  }

  static void attend(const Problem& problem, const RowBlock& block, const Scratch& scratch) {
    BlockAttention attention = open(problem, block, scratch);
    attention.start();
    with_reader(problem, block, scratch, [&](auto& reader) {
      for (Index segment = 0; segment < attention.segments(); ++segment) {
        attention.attend_segment(reader, segment, attention.segments(), scratch.segment);
        attention.merge_segment(scratch.segment);
      }
    });
    attention.finish();
  }

  static void attend_segments(const Problem& problem, const RowBlock& block, Range segments,
                              float* states, const Scratch& scratch) {
    BlockAttention attention = open(problem, block, scratch);
    with_reader(problem, block, scratch, [&](auto& reader) {
      for (Index segment = segments.begin; segment < segments.end; ++segment) {
        attention.attend_segment(reader, segment, segments.end,
                                 states + segment * block.segment_floats(problem));
      }
    });
  }

  static void merge(const Problem& problem, const RowBlock& block, float* states,
                    const Scratch& scratch) {
    const BlockAttention attention = open(problem, block, scratch);
    attention.start();
    for (Index segment = 0; segment < attention.segments(); ++segment) {
      attention.merge_segment(states + segment * block.segment_floats(problem));
    }
    attention.finish();
  }

  /// Constant, so that no code of this instruction set runs before one is chosen.
  static constexpr Kernel kKernel{&store_tokens,   &attend,      &attend_segments, &merge,
                                  &store_in_slots, &merge_parts, &widen_token,     &scan_mask,
                                  kOrder,          &summarise,   &weigh_queries,   &match};
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
