#pragma once

#include "backends/cpu/generic/vector.h"

// Transpositions in registers. They stay inside a vector's 128-bit parts for as long as they can,
// since only those shuffles are cheap on every instruction set.
namespace sinkwell::cpu::SINKWELL_ISA {

/// `Bytes` in all, as lanes of `LaneBytes`.
template <std::size_t Bytes, std::size_t LaneBytes>
struct Regrouped {
  using Lane =
      std::tuple_element_t<std::countr_zero(LaneBytes),
                           std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>>;
  using Vector __attribute__((vector_size(Bytes))) = Lane;
};

/// For `shuffle`, on vectors of `Lanes` with `PerPart` in each 128 bits: lanes from the two vectors
/// in turn, out of the low or the high half of each part.
template <int Lanes, int PerPart, bool High>
constexpr int in_turn(int lane) {
  const int own = lane % PerPart;
  return lane - own + (High ? PerPart / 2 : 0) + own / 2 + own % 2 * Lanes;
}

/// For `shuffle`: every other run of lanes, of one vector and then of the other.
template <int Run, bool Odd>
constexpr int every_other(int lane) {
  return (lane / Run * 2 + (Odd ? 1 : 0)) * Run + lane % Run;
}

/// One stage of a transposition: x86's unpack and Arm's zip, of the low halves and the high ones.
/// Each run of bytes goes as one wide lane, or GCC would take a general permutation for it.
template <int RunBytes, class Vector>
SINKWELL_INLINE std::array<Vector, 2> interleave(Vector a, Vector b) {
  constexpr int kCount = sizeof a / RunBytes;
  using Runs = typename Regrouped<sizeof a, RunBytes>::Vector;
  return {as<Vector>(shuffle<in_turn<kCount, 16 / RunBytes, false>>(as<Runs>(a), as<Runs>(b))),
          as<Vector>(shuffle<in_turn<kCount, 16 / RunBytes, true>>(as<Runs>(a), as<Runs>(b)))};
}

/// Transposes each 128-bit part of `Count` vectors: element i of them all then lies together, in
/// order.
template <int ElementBytes, int Run = 1, class Vector, std::size_t Count>
SINKWELL_INLINE std::array<Vector, Count> transposed_parts(const std::array<Vector, Count>& rows) {
  if constexpr (Run == Count) {
    return rows;
  } else {
    std::array<Vector, Count> next;
    SINKWELL_UNROLL
    for (std::size_t i = 0; i < Count / 2; ++i) {
      const std::size_t first = i / Run * 2 * Run + i % Run;
      const auto [low, high] = interleave<Run * ElementBytes>(rows[first], rows[first + Run]);
      next[2 * i] = low;
      next[2 * i + 1] = high;
    }
    return transposed_parts<ElementBytes, 2 * Run>(next);
  }
}

/// Transposes a square whose elements are 128 bits or more.
template <std::size_t Done = 1, std::size_t Count>
SINKWELL_INLINE std::array<Words, Count> transposed_wide(const std::array<Words, Count>& rows) {
  if constexpr (Done == Count) {
    return rows;
  } else {
    constexpr int kRun = kLanes / Count;
    std::array<Words, Count> next;
    SINKWELL_UNROLL
    for (std::size_t i = 0; i < Count / 2; ++i) {
      next[i] = shuffle<every_other<kRun, false>>(rows[2 * i], rows[2 * i + 1]);
      next[i + Count / 2] = shuffle<every_other<kRun, true>>(rows[2 * i], rows[2 * i + 1]);
    }
    return transposed_wide<2 * Done>(next);
  }
}

/// Transposes `Count` vectors of `Count` elements.
template <std::size_t Count>
SINKWELL_INLINE std::array<Words, Count> transposed(const std::array<Words, Count>& rows) {
  constexpr std::size_t kParts = sizeof(Words) / 16;
  if constexpr (Count <= kParts) {
    return transposed_wide(rows);
  } else {
    constexpr std::size_t kPerPart = Count / kParts;
    std::array<std::array<Words, kParts>, kPerPart> halfway;
    SINKWELL_UNROLL
    for (std::size_t part = 0; part < kParts; ++part) {
      std::array<Words, kPerPart> own;
      SINKWELL_UNROLL
      for (std::size_t i = 0; i < kPerPart; ++i) own[i] = rows[part * kPerPart + i];
      own = transposed_parts<16 / kPerPart>(own);
      SINKWELL_UNROLL
      for (std::size_t i = 0; i < kPerPart; ++i) halfway[i][part] = own[i];
    }
    std::array<Words, Count> columns;
    SINKWELL_UNROLL
    for (std::size_t i = 0; i < kPerPart; ++i) {
      const std::array<Words, kParts> own = transposed_wide(halfway[i]);
      SINKWELL_UNROLL
      for (std::size_t part = 0; part < kParts; ++part) columns[part * kPerPart + i] = own[part];
    }
    return columns;
  }
}

/// Lane i gets what `across_lanes` would of the row i % 4, for a third of the work.
template <class Join, class Vector>
SINKWELL_INLINE Vector across_lanes_of_four(const std::array<Vector, 4>& rows) {
  const auto [a, b] = interleave<4>(rows[0], rows[1]);
  const auto [c, d] = interleave<4>(rows[2], rows[3]);
  const auto [low, high] = interleave<8>(Join::of(a, b), Join::of(c, d));
  return across_lanes<Join, 4>(Join::of(low, high));
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
