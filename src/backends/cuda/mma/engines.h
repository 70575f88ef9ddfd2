#pragma once

#include "backends/cuda/device/softmax.h"
#include "backends/cuda/device/stage.h"

// What multiplies a warp's rows with a piece. Both engines leave their sums in the same fragments.
namespace sinkwell::gpu::mma {

/// A warp's queries, with a slab for each line of their channels.
struct WarpQueries {
  [[nodiscard]] SINKWELL_DEVICE Chunk& at(unsigned row, unsigned chunk) const {
    return slabs[chunk / kLineChunks].at(row, chunk % kLineChunks);
  }

  Slab<kWarpRows>* slabs;
};

/// mma.sync, on f16 or bf16.
struct TensorCores {
  static constexpr int kBytes = 2;
  static constexpr int kStages = 4;

  /// Adds so many `chunks` of the keys' channels, which are the queries' from `first` on.
  static SINKWELL_DEVICE void score(DType operand, const WarpQueries& queries, int first,
                                    Stage& keys, int chunks, Scores& scores) {
    if (operand == DType::f16) return score<DType::f16>(queries, first, keys, chunks, scores);
    score<DType::bf16>(queries, first, keys, chunks, scores);
  }

  /// Leaves the weights as `sum` wants them, in place: rounded, in the first half of the registers.
  /// Values with scales are bf16.
  template <int Width>
  static SINKWELL_DEVICE void finish(const Side& values, Softmax<Width>& softmax, Scores& weights) {
    Rounded rounded;
    if (values.is_scaled()) {
      softmax.template round<DType::bf16, false>(weights, rounded);
    } else if (values.operand == DType::f16) {
      softmax.template round<DType::f16>(weights, rounded);
    } else {
      softmax.template round<DType::bf16>(weights, rounded);
    }
    SINKWELL_UNROLL
    for (int i = 0; i < kTileKeys / 4; ++i) {
      weights[i / 4][i % 4] = float_of_bits(rounded[i / 4][i % 4]);
    }
  }

  /// Adds one slab of values to the fragments of sums from `First` on.
  template <int First, int Columns>
  static SINKWELL_DEVICE void sum(DType operand, const Scores& weights, Slab<kTileKeys>& values,
                                  float (&sums)[Columns][4]) {
    if (operand == DType::f16) return sum<DType::f16, First>(weights, values, sums);
    sum<DType::bf16, First>(weights, values, sums);
  }

 private:
  /// The four matrices of queries are rows 0-7 and 8-15 for one chunk of channels, and then for the
  /// next. Those of keys are both chunks for keys 0-7, and then for keys 8-15.
  template <DType Half>
  static SINKWELL_DEVICE void score(const WarpQueries& queries, int first, Stage& keys, int chunks,
                                    Scores& scores) {
    const int lane = lane_index();
    SINKWELL_UNROLL_BY_4
    for (int chunk = 0; chunk < chunks; chunk += 2) {
      std::uint32_t rows[4];
      load_matrices<false>(rows, &queries.at(lane % 16, first + chunk + lane / 16));
      const Chunk* own = &keys.at(lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2);
      SINKWELL_UNROLL
      for (int column = 0; column < kTileKeys / 8; column += 2) {
        std::uint32_t words[4];
        load_matrices<false>(words, own + Index{column} * 8 * kLineChunks);
        multiply_add<Half>(scores[column], rows, words[0], words[1]);
        multiply_add<Half>(scores[column + 1], rows, words[2], words[3]);
      }
    }
  }

  /// The four matrices of values are keys 0-7 and 8-15 for one chunk, and then for the next.
  template <DType Half, int First, int Columns>
  static SINKWELL_DEVICE void sum(const Scores& weights, Slab<kTileKeys>& values,
                                  float (&sums)[Columns][4]) {
    const int lane = lane_index();
    SINKWELL_UNROLL
    for (int step = 0; step < kTileKeys / 16; ++step) {
      const float (&four)[4] = weights[step];
      const std::uint32_t rows[4] = {bits_of(four[0]), bits_of(four[1]), bits_of(four[2]),
                                     bits_of(four[3])};
      SINKWELL_UNROLL
      for (int chunk = 0; chunk < kLineChunks; chunk += 2) {
        std::uint32_t words[4];
        load_matrices<true>(words, &values.at(16 * step + lane % 16, chunk + lane / 16));
        multiply_add<Half>(sums[First + chunk], rows, words[0], words[1]);
        multiply_add<Half>(sums[First + chunk + 1], rows, words[2], words[3]);
      }
    }
  }
};

/// Plain float32, for storage that the tensor cores could not take exactly.
struct FloatUnits {
  static constexpr int kBytes = 4;
  static constexpr int kStages = 2;

  static SINKWELL_DEVICE void score(DType /*operand*/, const WarpQueries& queries, int first,
                                    Stage& keys, int chunks, Scores& scores) {
    SINKWELL_NO_UNROLL
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const Chunk rows[2] = {queries.at(row_in_warp(0), first + chunk),
                             queries.at(row_in_warp(1), first + chunk)};
      const Chunk* own[2] = {&keys.at(first_column(), chunk), &keys.at(first_column() + 1, chunk)};
      SINKWELL_UNROLL
      for (int i = 0; i < kTileKeys / 4; ++i) {
        const Chunk key = own[i % 2][Index{i / 2} * 8 * kLineChunks];
        SINKWELL_UNROLL
        for (int e = 0; e < 8; ++e) {
          float& x = scores[i / 2][e / 4 * 2 + i % 2];
          x = fmaf(float_of_bits(rows[e / 4].words[e % 4]), float_of_bits(key.words[e % 4]), x);
        }
      }
    }
  }

  template <int Width>
  static SINKWELL_DEVICE void finish(const Side& values, Softmax<Width>& softmax, Scores& weights) {
    if (!values.is_scaled()) softmax.count(weights);
  }

  /// The four lanes that share two rows take turns to hand out their weights.
  template <int First, int Columns>
  static SINKWELL_DEVICE void sum(DType /*operand*/, const Scores& weights, Slab<kTileKeys>& values,
                                  float (&sums)[Columns][4]) {
    const int part = lane_index() % 4;
    SINKWELL_NO_UNROLL
    for (int giver = 0; giver < 4; ++giver) {
      SINKWELL_UNROLL
      for (int i = 0; i < kTileKeys / 4; ++i) {
        const int lane = lane_index() - part + giver;
        const float both[2] = {from_lane(weights[i / 2][i % 2], lane),
                               from_lane(weights[i / 2][2 + i % 2], lane)};
        SINKWELL_UNROLL
        for (int column = 0; column < kLineChunks / 2; ++column) {
          const Chunk& chunk = values.at(i / 2 * 8 + 2 * giver + i % 2, 2 * column + part / 2);
          const FloatPair pair = reinterpret_cast<const FloatPair*>(&chunk)[part % 2];
          float (&four)[4] = sums[First + column];
          SINKWELL_UNROLL
          for (int e = 0; e < 4; ++e) {
            four[e] = fmaf(both[e / 2], e % 2 == 0 ? pair.low : pair.high, four[e]);
          }
        }
      }
    }
  }
};

}  // namespace sinkwell::gpu::mma
