#pragma once

#include "backends/cpu/generic/arithmetic.h"
#include "backends/cpu/generic/block_products.h"
#include "backends/cpu/generic/converting.h"
#include "backends/cpu/generic/integer_arithmetic.h"
#include "backends/cpu/generic/vector_engine.h"

// Which arithmetic and which engines serve each storage type.
namespace sinkwell::cpu::SINKWELL_ISA {

struct RoutineTable {
  std::array<Routines, kStorageNames.size()> by_storage;
  /// For a caller's q8_0 and q4_0.
  std::array<Routines, 2> key_blocks;
  std::array<Routines, 2> value_blocks;

  [[nodiscard]] const Routines& for_keys(const Problem& problem) const {
    return pick(problem, problem.format.keys.storage(), key_blocks);
  }

  [[nodiscard]] const Routines& for_values(const Problem& problem) const {
    return pick(problem, problem.format.values.storage(), value_blocks);
  }

 private:
  [[nodiscard]] const Routines& pick(const Problem& problem, Storage storage,
                                     const std::array<Routines, 2>& blocks) const {
    if (problem.borrowed != nullptr && is_quantised(storage)) {
      return blocks[storage == Storage::int8 ? 0 : 1];
    }
    return by_storage[static_cast<std::size_t>(storage)];
  }
};

template <class Arithmetic>
double pack_row(float* row, Index floats) {
  return Arithmetic::pack(row, floats);
}

/// From so many rows on, it pays to widen a panel once for them all.
constexpr Index kRowsWorthWidening = 24;

template <class Arithmetic>
constexpr Routines routines_of(Engine for_few = kOnVectors<Arithmetic>,
                               Engine for_many = kOnVectors<Arithmetic>,
                               Index fewest_of_many = kRowsWorthWidening) {
  return {&pack_row<Arithmetic>, &fold_rows<Arithmetic>, for_few, for_many, fewest_of_many};
}

/// For many rows, the panels of `Arithmetic` become those of `Wide`. A narrow block of registers
/// gains less from that in bf16, and nothing in f16, which it widens as it loads.
template <class Arithmetic, class Wide>
constexpr Routines routines_that_widen() {
  constexpr Storage kStorage = Arithmetic::kStorage;
  if (kStorage == Wide::kStorage || (!kTakesBands && kStorage == Storage::f16)) {
    return routines_of<Arithmetic>();
  }
  return routines_of<Arithmetic>(
      kOnVectors<Arithmetic>, after(&widen_panel<Arithmetic>, Wide::kStorage, kOnVectors<Wide>),
      kRowsWorthWidening * (!kTakesBands && kStorage == Storage::bf16 ? 2 : 1));
}

template <class Arithmetic, const Engine& ForMany = kOnVectors<Arithmetic>>
struct BlockRoutines {
  using Keys = KeyBlocks<Arithmetic>;
  static constexpr const Engine& kForFew = kOnVectors<Arithmetic>;
  static constexpr Index kFewestOfMany = kForFew.rows + 1;

  static constexpr Routines kForKeys{
      &Keys::pack, nullptr, by_blocks<&Keys::template multiply<kForFew>>(kForFew),
      by_blocks<&Keys::template multiply<ForMany>>(ForMany), kFewestOfMany};

  static constexpr Routines kForValues{
      nullptr, &fold_rows<Widened<Storage::f32>>,
      by_blocks<&multiply_value_blocks<Arithmetic, kForFew>>(kForFew),
      by_blocks<&multiply_value_blocks<Arithmetic, ForMany>>(ForMany), kFewestOfMany};
};

/// For an instruction set whose arithmetic for bf16 is `Bf16`, and whose integer dots for int8 and
/// int4 are these.
template <class Bf16, class Int8Dot, class Int4Dot>
struct OnVectors {
  using F32 = Widened<Storage::f32>;
  /// What the products of bf16 take as it is.
  using Plain = std::conditional_t<Bf16::kPasses == 1, Bf16, F32>;
  using Int8 = Integers<Storage::int8, Int8Dot>;
  using Int4 = Integers<Storage::int4, Int4Dot>;

  struct Lease {};
  static constexpr Streams kStreams = Streams::two;

  static constexpr RoutineTable kTable{
      std::array{routines_of<F32>(), routines_that_widen<Widened<Storage::f16>, F32>(),
                 routines_that_widen<Bf16, Plain>(), routines_that_widen<Fp8As<Bf16>, Plain>(),
                 routines_of<Int8>(), routines_of<Int4>()},
      {BlockRoutines<Int8>::kForKeys, BlockRoutines<Int4>::kForKeys},
      {BlockRoutines<Int8>::kForValues, BlockRoutines<Int4>::kForValues}};
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
