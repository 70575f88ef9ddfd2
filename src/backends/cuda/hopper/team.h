#pragma once

#include "backends/cuda/device/logits.h"
#include "backends/cuda/device/totals.h"
#include "backends/cuda/hopper/shared.h"

namespace sinkwell::gpu::hopper {

template <class Value, int Rows>
SINKWELL_DEVICE void pin_all(Value (&fragments)[Rows][4]) {
  SINKWELL_UNROLL
  for (int i = 0; i < 4 * Rows; ++i) pin(fragments[i / 4][i % 4]);
}

/// Of a stage from so many `chunks` on, with the swizzle of 128 bytes. Slabs lie the leading offset
/// apart, and groups of eight lines the stride offset.
class Descriptors {
 public:
  /// The shuffle tells the compiler that all lanes have one address, as wgmma needs.
  SINKWELL_DEVICE explicit Descriptors(const Stage& stage)
      : low_(from_lane((shared_address(&stage) & 0x3ffffU) / kChunkBytes, 0) |
             unsigned{kSlabBytes / kChunkBytes} << 16U) {}

  [[nodiscard]] SINKWELL_DEVICE std::uint64_t at(int chunks) const {
    constexpr std::uint64_t kHigh =
        std::uint64_t{kSwizzleBytes / kChunkBytes} << 32U | std::uint64_t{1} << 62U;
    return kHigh | (low_ + static_cast<unsigned>(chunks));
  }

 private:
  unsigned low_;
};

/// One thread's part in attending 64 rows.
template <int Dim, DType Half>
class Team {
 public:
  SINKWELL_DEVICE Team(const Problem& problem, Shared& shared, int number)
      : problem_(problem),
        shared_(shared),
        number_(number),
        takes_turns_(block().rows > kTeamRows) {}

  SINKWELL_DEVICE void run() {
    Totals<Dim> memory;
    Totals<Dim>& totals = in_memory(memory);
    Queries queries = {};
    if (number_ == 1) pass_turn();
    for_each_segment(
        block(), [&](int state) { totals.start(problem_, block(), first_row(), state); },
        [&](int segment) {
          notes().enter(problem_, block(), first_row(), segment);
          load(queries);
          Softmax<Dim> softmax(notes());
          attend_segment(queries, softmax);
          totals.merge(problem_, shared_.common, notes(), first_row(), softmax);
        },
        [&](int state) { totals.finish(problem_, block(), first_row(), state); });
    if (number_ == 0) await_turn();
  }

 private:
  using Queries = std::uint32_t[Dim / kDepth][4];

  [[nodiscard]] SINKWELL_DEVICE const RowBlock& block() const { return shared_.common.block; }
  [[nodiscard]] SINKWELL_DEVICE WarpNotes& notes() const { return shared_.warps[warp_index()]; }
  static SINKWELL_DEVICE int first_row() { return (warp_index() - kGroupWarps) * kWarpRows; }

  SINKWELL_DEVICE void await_turn() const {
    if (takes_turns_) wait_at(1 + number_, kTeams * kGroupThreads);
  }
  SINKWELL_DEVICE void pass_turn() const {
    if (takes_turns_) pass_by(2 - number_, kTeams * kGroupThreads);
  }

  /// They are read again only where streaming positions move them: after the sink tokens.
  SINKWELL_DEVICE void load(Queries& queries) {
    const bool for_sinks = problem_.rule.is_sink(notes().walk.origin);
    if (keys_ != 0 && for_sinks == for_sinks_) return;
    for_sinks_ = for_sinks;
    SINKWELL_UNROLL
    for (int own = 0; own < 2; ++own) {
      const int row = first_row() + row_in_warp(own);
      const auto* words =
          at_address<const std::uint32_t>(block().query_of(problem_, row, notes().walk.origin));
      SINKWELL_UNROLL
      for (int chunk = 0; chunk < Dim / 8; ++chunk) {
        queries[chunk / 2][chunk % 2 * 2 + own] =
            row < block().rows ? words[4 * chunk + lane_index() % 4] : 0;
      }
    }
  }

  SINKWELL_DEVICE void start_scores(Descriptors keys, Queries& queries, Scores& scores) const {
    pin_all(scores);
    pin_all(queries);
    begin_products();
    start_product<Half, false, false>(scores, queries[0], keys.at(0));
    SINKWELL_UNROLL
    for (int step = 1; step < Dim / kDepth; ++step) {
      const int chunks = step / 4 * (kSlabBytes / kChunkBytes) + step % 4 * 2;
      start_product<Half, false, true>(scores, queries[step], keys.at(chunks));
    }
    commit_products();
  }

  SINKWELL_DEVICE void start_sums(Descriptors values, Rounded& weights,
                                  Softmax<Dim>& softmax) const {
    pin_all(softmax.sums);
    pin_all(weights);
    begin_products();
    SINKWELL_UNROLL
    for (int step = 0; step < kTileKeys / kDepth; ++step) {
      const int chunks = step * kDepth * kLineChunks;
      start_product<Half, true, true>(softmax.sums, weights[step], values.at(chunks));
    }
    commit_products();
  }

  SINKWELL_DEVICE void end_sums(unsigned piece, Rounded& weights, Softmax<Dim>& softmax) const {
    wait_for_products<0>();
    pin_all(softmax.sums);
    pin_all(weights);
    shared_.release(piece);
  }

  SINKWELL_DEVICE auto weigh(Pass pass, Scores& scores, Softmax<Dim>& softmax) const {
    pin_all(scores);
    shared_.release(keys_);
    scale_scores(notes(), nullptr, scores);
    cap_and_bias(problem_, notes(), pass, scores);
    hide(notes(), pass, scores);
    return softmax.weigh(scores);
  }

  /// A tile's softmax runs during the product of the tile before with its values.
  SINKWELL_DEVICE void attend_segment(Queries& queries, Softmax<Dim>& softmax) {
    const Walk& walk = notes().walk;
    Pass pass = walk.first_pass(block());
    Scores scores = {};
    Rounded weights;
    shared_.wait_for(keys_);
    start_scores(Descriptors(shared_.stage(keys_)), queries, scores);
    wait_for_products<0>();
    weigh(pass, scores, softmax);
    softmax.template round<Half>(scores, weights);
    keys_ += 2;
    SINKWELL_NO_UNROLL
    for (pass = walk.after(block(), pass); walk.has(pass); pass = walk.after(block(), pass)) {
      const Descriptors keys(shared_.stage(keys_));
      const Descriptors values(shared_.stage(keys_ - 1));
      shared_.wait_for(keys_ - 1);
      shared_.wait_for(keys_);
      await_turn();
      start_scores(keys, queries, scores);
      start_sums(values, weights, softmax);
      pass_turn();
      wait_for_products<1>();
      const auto factors = weigh(pass, scores, softmax);
      pin_all(scores);
      end_sums(keys_ - 1, weights, softmax);
      softmax.rescale(factors);
      softmax.template round<Half>(scores, weights);
      keys_ += 2;
    }
    shared_.wait_for(keys_ - 1);
    start_sums(Descriptors(shared_.stage(keys_ - 1)), weights, softmax);
    end_sums(keys_ - 1, weights, softmax);
  }

  const Problem& problem_;
  Shared& shared_;
  int number_;
  bool takes_turns_;
  /// The number of the piece that has the next keys.
  unsigned keys_ = 0;
  bool for_sinks_ = false;
};

}  // namespace sinkwell::gpu::hopper
