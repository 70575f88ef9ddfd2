#pragma once

#include "backends/sycl/device/local.h"

namespace sinkwell::gpu::xe {

/// The kernel's two matrix products, and all that would change for `joint_matrix`. Both operands
/// are in local memory, and hold numbers that are finite wherever a weight is zero. A work-group
/// calls these together, for its first so many `rows`. A sum's additions do not depend on the other
/// rows.
template <int Rows>
struct Products {
  /// What a work-item holds of [rows, 64]. See `own_row` and `own_column`.
  using Sums = float[Rows / 2];

  /// scores += queries[rows, depth] x keys[64, depth]', where queries lie `stride` apart.
  static SINKWELL_DEVICE void score(const float* queries, int stride, const Piece& keys, int depth,
                                    int rows, Sums& scores) {
    for (int channel = 0; channel < depth; channel += 4) {
      const Four key = four_at(&keys.keys[own_column()][channel]);
      SINKWELL_UNROLL
      for (int i = 0; i < Rows / 2; ++i) {
        if (2 * i < rows) add(four_at(&queries[own_row(i) * stride + channel]), key, scores[i]);
      }
    }
  }

  /// sums += weights[rows, 64] x values[64, 64]
  static SINKWELL_DEVICE void sum(const RowState* weights, const Piece& values, int rows,
                                  Sums& sums) {
    for (int key = 0; key < kTileKeys; key += 4) {
      Four column;
      SINKWELL_UNROLL
      for (int k = 0; k < 4; ++k) column.of[k] = values.keys[key + k][own_column()];
      SINKWELL_UNROLL
      for (int i = 0; i < Rows / 2; ++i) {
        if (2 * i < rows) add(four_at(&weights[own_row(i)].scores[key]), column, sums[i]);
      }
    }
  }

 private:
  struct alignas(kChunkBytes) Four {
    float of[4];
  };

  static SINKWELL_DEVICE Four four_at(const float* first) {
    return *reinterpret_cast<const Four*>(first);
  }

  static SINKWELL_DEVICE void add(const Four& left, const Four& right, float& sum) {
    SINKWELL_UNROLL
    for (int k = 0; k < 4; ++k) sum = fmaf(left.of[k], right.of[k], sum);
  }
};

}  // namespace sinkwell::gpu::xe
