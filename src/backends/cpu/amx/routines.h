#pragma once

#include "backends/cpu/amx/chained_engine.h"
#include "backends/cpu/amx/tile_engine.h"
#include "backends/cpu/amx/two_parts.h"
#include "backends/cpu/generic/routines.h"

namespace sinkwell::cpu::amx {

using TileDots = Dots<DottedBf16<Bf16Dot>, ByteDot, ByteDot>;
using ChainDots = Dots<WidenedBf16, ByteDot, ByteDot>;

/// The tile unit takes panels of bf16 or of int8. Any other is first decoded to one of those.
template <Storage S>
constexpr Engine engine_on_tiles() {
  using Arithmetic = ArithmeticOf<S, TileDots>;
  constexpr Storage kDecoded = kCodec<S>.decodes_to;
  // An integer arithmetic also takes its codes' offset out of the sums.
  using Tiles =
      TileEngine<std::conditional_t<kDecoded == Storage::int8, Arithmetic, TileDots::Bf16>>;
  if constexpr (S == kDecoded) {
    return Tiles::kEngine;
  } else {
    return after(&widen_panel<Arithmetic>, kDecoded, Tiles::kEngine);
  }
}

template <Storage S>
constexpr Engine kOnTiles = engine_on_tiles<S>();  // NOLINT(*-c-style-cast): it takes S for one

/// More rows than a block of registers holds go to the tile unit. Fewer stay on the vector units,
/// with the same bits: integer sums are exact, and bf16 has ChainedEngine.
template <Storage S>
constexpr StorageRoutines routines_on_tiles() {
  using Arithmetic = ArithmeticOf<S, TileDots>;
  constexpr Index kMany = kMaxRows + 1;
  if constexpr (kCodec<S>.decodes_to == Storage::int8) {
    return with_blocks<Arithmetic, kOnTiles<S>>(
        routines_of<Arithmetic>(kOnVectors<Arithmetic>, kOnTiles<S>, kMany));
  } else if constexpr (kCodec<S>.decodes_to == Storage::bf16) {
    return {routines_of<Arithmetic>(kInChains<ArithmeticOf<S, ChainDots>>, kOnTiles<S>, kMany)};
  } else if constexpr (kCodec<S>.dtype == DType::f16) {
    using InParts = F16InTwoParts<Bf16Dot>;
    constexpr Engine kEngine = after(&split_halves, Storage::bf16, TileEngine<InParts>::kEngine);
    return {routines_of<InParts>(kEngine, kEngine)};
  } else {
    return {routines_of<Arithmetic>()};
  }
}

struct OnTiles {
  template <Storage S>
  struct RoutinesOf {
    static constexpr auto kValue = routines_on_tiles<S>();
  };

  using Lease = TileLease;
  static constexpr Streams kStreams = Streams::two;
  static constexpr RoutineTable kTable{kByStorage<RoutinesOf>};
};

}  // namespace sinkwell::cpu::amx
