#pragma once

#include "kernels/cpu/generic/arithmetic.h"
#include "kernels/cpu/generic/block_attention.h"
#include "kernels/cpu/generic/block_products.h"
#include "kernels/cpu/generic/borrowed_reader.h"
#include "kernels/cpu/generic/borrowed_rows.h"
#include "kernels/cpu/generic/page_reader.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// The instruction set's own file defines it, from `EntryPoints`.
extern const Kernel kKernel;

template <class Arithmetic>
void pack_row(float* row, Index floats) {
  Arithmetic::pack(row, floats);
}

template <class Arithmetic>
constexpr Routines kRoutines{&pack_row<Arithmetic>, &multiply<Arithmetic>, &fold_rows<Arithmetic>};

template <class Arithmetic>
constexpr Routines kForKeyBlocks{&KeyBlocks<Arithmetic>::pack, &KeyBlocks<Arithmetic>::multiply,
                                 nullptr};

template <class Arithmetic>
constexpr Routines kForValueBlocks{nullptr, &multiply_value_blocks<Arithmetic>,
                                   &fold_rows<Widened<Storage::f32>>};

/// The `Kernel` of an instruction set whose arithmetic for bf16 is `Bf16`, and whose integer dots
/// for int8 and int4 are these.
template <class Bf16, class Int8Dot, class Int4Dot>
struct EntryPoints {
  using Int8 = Integers<Storage::int8, Int8Dot>;
  using Int4 = Integers<Storage::int4, Int4Dot>;

  /// `for_blocks` are those for a caller's int8 and int4.
  static const Routines& routines_for(const Problem& problem, const Panel& panel,
                                      const std::array<Routines, 2>& for_blocks) {
    if (problem.borrowed != nullptr && is_quantised(panel.storage())) {
      return for_blocks[panel.storage() == Storage::int8 ? 0 : 1];
    }
    static constexpr std::array kByStorage{kRoutines<Widened<Storage::f32>>,
                                           kRoutines<Widened<Storage::f16>>,
                                           kRoutines<Bf16>,
                                           kRoutines<Fp8As<Bf16>>,
                                           kRoutines<Int8>,
                                           kRoutines<Int4>};
    static_assert(kByStorage.size() == kStorageNames.size(), "Each type needs an arithmetic.");
    return kByStorage[static_cast<std::size_t>(panel.storage())];
  }

  static BlockAttention open(const Problem& problem, const RowBlock& block,
                             const Scratch& scratch) {
    static constexpr std::array kKeyBlocks{kForKeyBlocks<Int8>, kForKeyBlocks<Int4>};
    static constexpr std::array kValueBlocks{kForValueBlocks<Int8>, kForValueBlocks<Int4>};
    return {problem, block, scratch, routines_for(problem, problem.format.keys, kKeyBlocks),
            routines_for(problem, problem.format.values, kValueBlocks)};
  }

  template <class Use>
  static void with_reader(const Problem& problem, const RowBlock& block, const Scratch& scratch,
                          const Use& use) {
    if (problem.borrowed == nullptr) {
      PageReader reader(problem, block, scratch);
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
                                  &store_in_slots, &merge_parts, &scan_mask};
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
