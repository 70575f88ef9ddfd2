#pragma once

#include "backends/cuda/device/shared_block.h"
#include "backends/cuda/device/state.h"

namespace sinkwell::cuda {

/// Which elements of a warp's matrices a lane holds. The warp's rows come in bands of 16. Of each
/// 16 x 8 fragment of sums, element e is in row lane / 4 + 8 * (e / 2) and column
/// 2 * (lane % 4) + e % 2. So a lane has two rows in each band, and shares them with three others.
template <int Dim>
struct Fragments {
  static constexpr int kWarpRows = block_rows(Dim) / (kAttentionThreads / kWarp);
  static constexpr int kBands = kWarpRows / 16;
  static constexpr int kOwnRows = 2 * kBands;

  static SINKWELL_DEVICE int lane() { return thread_index() % kWarp; }
  static SINKWELL_DEVICE int first_row() { return thread_index() / kWarp * kWarpRows; }
  /// In the block.
  static SINKWELL_DEVICE int row(int own) { return first_row() + 8 * own + lane() / 4; }
  static SINKWELL_DEVICE int first_column() { return 2 * (lane() % 4); }
};

/// The softmax of a warp's rows over one segment, in registers. A row's arithmetic never depends on
/// the other rows, and a hidden key changes no bit of it.
template <int Dim, DType Half>
class Softmax : Fragments<Dim> {
  using Own = Fragments<Dim>;
  using Own::kBands;
  using Own::kOwnRows;
  using Shared = SharedBlock<Dim>;
  using Tile = typename Shared::Tile;
  static constexpr int kKeyColumns = kTileKeys / 8;
  /// The last column of fragments has values of 1, so that it sums the weights as they are rounded.
  static constexpr int kOnes = Dim / 8;
  using Scores = float[kBands][kKeyColumns][4];

 public:
  SINKWELL_DEVICE Softmax(const Problem& problem, const Shared& shared)
      : problem_(problem), shared_(shared) {
    SINKWELL_UNROLL
    for (float& reference : references_) reference = kNoReference;
  }

  SINKWELL_DEVICE void take(Pass pass, const Tile& tile) {
    const RowNotes& notes = shared_.queries[Own::first_row() + Own::lane() % Own::kWarpRows].notes;
    const std::uint32_t seen = notes.seen_in(pass);
    if (!any_in_warp(seen != 0)) return;
    Scores scores = {};
    score(tile, scores);
    to_logits(pass, tile, scores);
    if (any_in_warp(seen != ~0U && notes.token >= 0)) hide(pass, scores);
    make_room_for(scores);
    for_each(scores, [&](float& x, int own, int) { x = power_of_two(x - references_[own]); });
    accumulate(tile, scores);
  }

  /// A zero weight does not hide a NaN, so values that are not finite are zeroed in a tile that
  /// some rows see only in part. Before that, this gives NaN to the rows that see them.
  SINKWELL_DEVICE void poison(Pass pass, const Tile& tile) {
    SINKWELL_UNROLL
    for (int own = 0; own < kOwnRows; ++own) {
      const std::uint32_t seen = notes_of(own).seen_in(pass);
      std::uint32_t found[2] = {};
      SINKWELL_NO_UNROLL
      for (int i = 0; i < kTileKeys * kOnes; ++i) {
        if ((seen >> (i / kOnes) & 1U) == 0) continue;
        const std::uint32_t pair =
            not_finite<Half>(tile[i / kOnes].value[i % kOnes].words[Own::lane() % 4]);
        found[0] |= (pair >> 15U & 1U) << i % kOnes;
        found[1] |= (pair >> 31U) << i % kOnes;
      }
      SINKWELL_UNROLL
      for (int i = 0; i < 2 * kOnes; ++i) {
        if ((found[i % 2] >> (i / 2) & 1U) != 0) sum(own, i / 2, i % 2) = kNotANumber;
      }
    }
  }

  /// The weighted values in channels 8 * column + first_column() and the next.
  [[nodiscard]] SINKWELL_DEVICE FloatPair values(int own, int column) {
    return {sum(own, column, 0), sum(own, column, 1)};
  }
  [[nodiscard]] SINKWELL_DEVICE Weights weights(int own) {
    return {sum(own, kOnes, 0), references_[own]};
  }

 private:
  SINKWELL_DEVICE float& sum(int own, int column, int second) {
    return sums_[own / 2][column][own % 2 * 2 + second];
  }
  [[nodiscard]] SINKWELL_DEVICE const RowNotes& notes_of(int own) const {
    return shared_.queries[Own::row(own)].notes;
  }

  /// Calls `visit(score, own row, key)`, with keys counted from the lane's first column.
  template <class Visit>
  static SINKWELL_DEVICE void for_each(Scores& scores, const Visit& visit) {
    SINKWELL_UNROLL
    for (int own = 0; own < kOwnRows; ++own) {
      SINKWELL_UNROLL
      for (int i = 0; i < 2 * kKeyColumns; ++i) {
        visit(scores[own / 2][i / 2][own % 2 * 2 + i % 2], own, i / 2 * 8 + i % 2);
      }
    }
  }

  /// The four matrices of a band of queries are its rows 0-7 and 8-15 for one chunk of channels,
  /// and then for the next. Those of keys are both chunks for keys 0-7, and then for keys 8-15.
  SINKWELL_DEVICE void score(const Tile& tile, Scores& scores) const {
    const int lane = Own::lane();
    const auto* rows = &shared_.queries[Own::first_row() + lane % 16];
    const auto* tokens = &tile[lane % 8 + lane / 16 * 8];
    SINKWELL_UNROLL
    for (int chunk = 0; chunk < Shared::kChunks; chunk += 2) {
      std::uint32_t queries[kBands][4];
      SINKWELL_UNROLL
      for (int band = 0; band < kBands; ++band) {
        load_matrices<false>(queries[band], &rows[16 * band].chunks[chunk + lane / 16]);
      }
      SINKWELL_UNROLL
      for (int column = 0; column < kKeyColumns; column += 2) {
        std::uint32_t keys[4];
        load_matrices<false>(keys, &tokens[8 * column].key[chunk + lane / 8 % 2]);
        SINKWELL_UNROLL
        for (int band = 0; band < kBands; ++band) {
          multiply_add<Half>(scores[band][column], queries[band], keys[0], keys[1]);
          multiply_add<Half>(scores[band][column + 1], queries[band], keys[2], keys[3]);
        }
      }
    }
  }

  SINKWELL_DEVICE void to_logits(Pass pass, const Tile& tile, Scores& scores) const {
    if (problem_.keys.scales_offset != 0) {
      const auto* tokens = &tile[Own::first_column()];
      for_each(scores, [&](float& x, int, int key) { x *= tokens[key].key_scale; });
    }
    const float scale = shared_.walk.scale;
    for_each(scores, [&](float& x, int, int) { x *= scale; });
    if (problem_.softcap != 0) {
      const float cap = problem_.softcap * kLog2E;
      for_each(scores, [&](float& x, int, int) { x = cap * tanhf(x); });
    }
    if (problem_.alibi_slopes.data != nullptr) {
      const int first = pass.first_key + Own::first_column();
      for_each(scores, [&](float& x, int own, int key) {
        const RowNotes& notes = notes_of(own);
        x = fmaf(-notes.slope, fabsf(notes.distance - static_cast<float>(first + key)), x);
      });
    }
  }

  SINKWELL_DEVICE void hide(Pass pass, Scores& scores) const {
    std::uint32_t seen[kOwnRows];
    SINKWELL_UNROLL
    for (int own = 0; own < kOwnRows; ++own) {
      seen[own] = notes_of(own).seen_in(pass) >> Own::first_column();
    }
    for_each(scores, [&](float& x, int own, int key) {
      if ((seen[own] >> key & 1U) == 0) x = -kInfinity;
    });
  }

  /// A reference lags its row's maximum by up to a factor of 2^8, so that rescaling is rare. The
  /// rows that need none are multiplied by exactly 1.
  SINKWELL_DEVICE void make_room_for(Scores& logits) {
    constexpr float kSlack = 8;
    float largest[kOwnRows];
    SINKWELL_UNROLL
    for (float& x : largest) x = -kInfinity;
    for_each(logits, [&](float x, int own, int) { largest[own] = fmaxf(largest[own], x); });
    bool crowded = false;
    SINKWELL_UNROLL
    for (int own = 0; own < kOwnRows; ++own) crowded |= largest[own] > references_[own] + kSlack;
    if (!any_in_warp(crowded)) return;

    SINKWELL_UNROLL
    for (int own = 0; own < kOwnRows; ++own) {
      float most = fmaxf(largest[own], across_lanes(largest[own], 1));
      most = fmaxf(most, across_lanes(most, 2));
      const bool rises = most > references_[own] + kSlack;
      const float factor = rises ? power_of_two(references_[own] - most) : 1;
      if (rises) references_[own] = most;
      SINKWELL_UNROLL
      for (int i = 0; i < 2 * (kOnes + 1); ++i) sum(own, i / 2, i % 2) *= factor;
    }
  }

  /// Two columns of fragments of sums are laid out like one fragment of the left-hand matrix.
  static SINKWELL_DEVICE void round(const Scores& weights,
                                    std::uint32_t (&rounded)[kKeyColumns / 2][kBands][4]) {
    SINKWELL_UNROLL
    for (int band = 0; band < kBands; ++band) {
      SINKWELL_UNROLL
      for (int i = 0; i < 2 * kKeyColumns; ++i) {
        const float (&four)[4] = weights[band][i / 2];
        rounded[i / 4][band][i % 4] = pack<Half>(four[i % 2 * 2], four[i % 2 * 2 + 1]);
      }
    }
  }

  /// The four matrices of values are keys 0-7 and 8-15 for one chunk, and then for the next.
  SINKWELL_DEVICE void accumulate(const Tile& tile, Scores& weights) {
    constexpr std::uint32_t kTwoOnes = Half == DType::f16 ? 0x3c003c00U : 0x3f803f80U;
    std::uint32_t rounded[kKeyColumns / 2][kBands][4];
    round(weights, rounded);
    SINKWELL_UNROLL
    for (int i = 0; i < kKeyColumns / 2 * kBands; ++i) {
      multiply_add<Half>(sums_[i % kBands][kOnes], rounded[i / kBands][i % kBands], kTwoOnes,
                         kTwoOnes);
    }
    if (problem_.values.scales_offset != 0) {
      // The scale of a hidden value may be anything.
      const auto* tokens = &tile[Own::first_column()];
      for_each(weights,
               [&](float& x, int, int key) { x = x == 0 ? 0 : x * tokens[key].value_scale; });
      round(weights, rounded);
    }
    const auto* tokens = &tile[Own::lane() % 16];
    SINKWELL_UNROLL
    for (int step = 0; step < kKeyColumns / 2; ++step) {
      SINKWELL_UNROLL
      for (int column = 0; column < kOnes; column += 2) {
        std::uint32_t values[4];
        load_matrices<true>(values, &tokens[16 * step].value[column + Own::lane() / 16]);
        SINKWELL_UNROLL
        for (int band = 0; band < kBands; ++band) {
          multiply_add<Half>(sums_[band][column], rounded[step][band], values[0], values[1]);
          multiply_add<Half>(sums_[band][column + 1], rounded[step][band], values[2], values[3]);
        }
      }
    }
  }

  const Problem& problem_;
  const Shared& shared_;
  float sums_[kBands][kOnes + 1][4] = {};
  float references_[kOwnRows];
};

}  // namespace sinkwell::cuda
