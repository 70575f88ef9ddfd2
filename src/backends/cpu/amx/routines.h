#pragma once

#include "backends/cpu/amx/chained_engine.h"
#include "backends/cpu/amx/tile_engine.h"
#include "backends/cpu/amx/two_parts.h"
#include "backends/cpu/generic/routines.h"

namespace sinkwell::cpu::amx {

/// More rows than a block of registers holds go to the tile unit. Fewer stay on the vector units,
/// with the same bits: integer sums are exact, and bf16 has ChainedEngine.
struct OnTiles {
  using Bf16 = DottedBf16<Bf16Dot>;
  using F16 = F16InTwoParts<Bf16Dot>;
  using Fp8 = Fp8As<Bf16>;
  using Int8 = Integers<Storage::int8, ByteDot>;
  using Int4 = Integers<Storage::int4, ByteDot>;
  using Lease = TileLease;

  static constexpr Streams kStreams = Streams::two;
  static constexpr Index kMany = kMaxRows + 1;
  static constexpr Engine kForBf16 = TileEngine<Bf16>::kEngine;
  static constexpr Engine kForF16 = after(&split_halves, Storage::bf16, TileEngine<F16>::kEngine);
  static constexpr Engine kForFp8 = after(&widen_panel<Fp8>, Storage::bf16, kForBf16);
  static constexpr Engine kForInt8 = TileEngine<Int8>::kEngine;
  static constexpr Engine kForInt4 =
      after(&widen_panel<Int4>, Storage::int8, TileEngine<Int4>::kEngine);

  static constexpr RoutineTable kTable{
      std::array{routines_of<Widened<Storage::f32>>(), routines_of<F16>(kForF16, kForF16),
                 routines_of<Bf16>(kInChains<WidenedBf16>, kForBf16, kMany),
                 routines_of<Fp8>(kInChains<Fp8As<WidenedBf16>>, kForFp8, kMany),
                 routines_of<Int8>(kOnVectors<Int8>, kForInt8, kMany),
                 routines_of<Int4>(kOnVectors<Int4>, kForInt4, kMany)},
      {BlockRoutines<Int8, kForInt8>::kForKeys, BlockRoutines<Int4, kForInt4>::kForKeys},
      {BlockRoutines<Int8, kForInt8>::kForValues, BlockRoutines<Int4, kForInt4>::kForValues}};
};

}  // namespace sinkwell::cpu::amx
