#pragma once

#include "backends/cpu/generic/block_products.h"
#include "backends/cpu/generic/codings.h"
#include "backends/cpu/generic/converting.h"
#include "backends/cpu/generic/vector_engine.h"

// Which arithmetic and which engines serve each storage type.
namespace sinkwell::cpu::SINKWELL_ISA {

struct StorageRoutines {
  Routines own;
  /// For a caller's tokens. They differ only where those come in blocks, as q8_0 and q4_0 do.
  Routines borrowed_keys = own;
  Routines borrowed_values = own;
};

struct RoutineTable {
  std::array<StorageRoutines, kStorageNames.size()> by_storage;

  [[nodiscard]] const Routines& for_keys(const Problem& problem) const {
    return pick(problem, problem.format.keys, &StorageRoutines::borrowed_keys);
  }

  [[nodiscard]] const Routines& for_values(const Problem& problem) const {
    return pick(problem, problem.format.values, &StorageRoutines::borrowed_values);
  }

 private:
  [[nodiscard]] const Routines& pick(const Problem& problem, const Panel& panel,
                                     Routines StorageRoutines::* borrowed) const {
    const StorageRoutines& routines = by_storage[static_cast<std::size_t>(panel.storage())];
    return problem.caller != nullptr ? routines.*borrowed : routines.own;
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
/// gains less from that with plain floats, and nothing where one pass widens them as it loads.
template <class Arithmetic, class Wide>
constexpr Routines routines_that_widen() {
  constexpr Storage kStorage = Arithmetic::kStorage;
  if (kStorage == Wide::kStorage || (!kTakesBands && Arithmetic::kPasses == 1)) {
    return routines_of<Arithmetic>();
  }
  return routines_of<Arithmetic>(
      kOnVectors<Arithmetic>, after(&widen_panel<Arithmetic>, Wide::kStorage, kOnVectors<Wide>),
      kRowsWorthWidening * (!kTakesBands && !is_quantised(kStorage) ? 2 : 1));
}

template <class Arithmetic, const Engine& ForMany>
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

/// `own`, with the routines for a caller's blocks if any hold this type's codes.
template <class Arithmetic, const Engine& ForMany>
constexpr StorageRoutines with_blocks(Routines own) {
  constexpr std::optional<DType> kDType = kCodec<Arithmetic::kStorage>.dtype;
  if constexpr (kDType && is_block(*kDType)) {
    using Blocks = BlockRoutines<Arithmetic, ForMany>;
    return {own, Blocks::kForKeys, Blocks::kForValues};
  } else {
    return {own};
  }
}

template <Storage S, class Dots>
constexpr StorageRoutines routines_on_vectors() {
  using Arithmetic = ArithmeticOf<S, Dots>;
  using Bf16 = typename Dots::Bf16;
  if constexpr (kCodec<S>.decodes_to == Storage::int8) {
    return with_blocks<Arithmetic, kOnVectors<Arithmetic>>(routines_of<Arithmetic>());
  } else if constexpr (kCodec<S>.decodes_to == Storage::bf16 && Bf16::kPasses == 1) {
    return {routines_that_widen<Arithmetic, Bf16>()};
  } else {
    return {routines_that_widen<Arithmetic, Widened<Storage::f32>>()};
  }
}

/// For an instruction set with these `Dots`.
template <class Bf16, class ForBytes, class ForNibbles>
struct OnVectors {
  template <Storage S>
  struct RoutinesOf {
    static constexpr auto kValue = routines_on_vectors<S, Dots<Bf16, ForBytes, ForNibbles>>();
  };

  struct Lease {};
  static constexpr Streams kStreams = Streams::two;
  static constexpr RoutineTable kTable{kByStorage<RoutinesOf>};
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
