// The attention kernel. A block of four warps takes some rows of one KV head through their
// segments, so that keys and values are read once for a whole group of query heads.
#include "backends/cuda/device/rows.h"
#include "backends/cuda/device/softmax.h"
#include "backends/cuda/device/tile_reader.h"
#include "backends/cuda/kernels.h"
#include "backends/cuda/runtime.h"

namespace sinkwell::cuda {
namespace {

/// A lane's part of its rows' softmax over the segments so far. It is touched once for 1,024 keys,
/// and the registers are full, so it lives in local memory.
template <int Dim>
class Totals {
  using Own = Fragments<Dim>;

 public:
  SINKWELL_DEVICE void clear(const Problem& problem, const RowBlock& block) {
    SINKWELL_NO_UNROLL
    for (int own = 0; own < Own::kOwnRows && Own::row(own) < block.rows; ++own) {
      weights_[own] = first_weights(problem, block.head_of(problem, Own::row(own)));
      for (FloatPair& pair : values_[own]) pair = {0, 0};
    }
  }

  template <DType Half>
  SINKWELL_DEVICE void merge(const RowBlock& block, Softmax<Dim, Half>& segment) {
    SINKWELL_UNROLL
    for (int own = 0; own < Own::kOwnRows; ++own) {
      if (Own::row(own) >= block.rows) continue;
      const Blend blend = weights_[own].merge(segment.weights(own));
      SINKWELL_UNROLL
      for (int column = 0; column < Dim / 8; ++column) {
        FloatPair& total = values_[own][column];
        const FloatPair later = segment.values(own, column);
        total = {blend(total.low, later.low), blend(total.high, later.high)};
      }
    }
  }

  SINKWELL_DEVICE void write(const Problem& problem, const RowBlock& block) const {
    SINKWELL_NO_UNROLL
    for (int own = 0; own < Own::kOwnRows && Own::row(own) < block.rows; ++own) {
      const RowWriter writer(problem, block, Own::row(own), weights_[own]);
      SINKWELL_UNROLL_BY_4
      for (int column = 0; column < Dim / 8; ++column) {
        writer.write(8 * column + Own::first_column(), values_[own][column]);
      }
      if (Own::first_column() == 0) {
        write_lse(problem, block.index_of(problem, Own::row(own)), weights_[own]);
      }
    }
  }

 private:
  FloatPair values_[Own::kOwnRows][Dim / 8];
  Weights weights_[Own::kOwnRows];
};

template <int Dim, DType Half>
SINKWELL_DEVICE void keep_for_merging(const Problem& problem, const RowBlock& block, Index index,
                                      Softmax<Dim, Half>& segment) {
  using Own = Fragments<Dim>;
  SINKWELL_UNROLL
  for (int own = 0; own < Own::kOwnRows; ++own) {
    if (Own::row(own) >= block.rows) continue;
    FloatPair* state = state_of(problem, block.index_of(problem, Own::row(own)), index);
    SINKWELL_UNROLL
    for (int column = 0; column < Dim / 8; ++column) {
      state[4 * column + Own::first_column() / 2] = segment.values(own, column);
    }
    const Weights weights = segment.weights(own);
    if (Own::first_column() == 0) state[Dim / 2] = {weights.sum, weights.reference};
  }
}

/// The one barrier of a pass says both that its tile has arrived, and that the other is free.
template <int Dim, DType Half>
SINKWELL_DEVICE void attend_segment(const Problem& problem, SharedBlock<Dim>& shared,
                                    Softmax<Dim, Half>& softmax) {
  const TileReader<Dim, Half> reader(problem, shared);
  reader.fetch(shared.pass(0), shared.tiles[0]);
  SINKWELL_NO_UNROLL
  for (int i = 0; i < shared.walk.passes; ++i) {
    const Pass pass = shared.pass(i);
    auto& tile = shared.tiles[i % 2];
    if (any_in_block(reader.settle(pass, tile))) {
      softmax.poison(pass, tile);
      sync_block();
      reader.clean(tile);
      sync_block();
    }
    if (i + 1 < shared.walk.passes) reader.fetch(shared.pass(i + 1), shared.tiles[1 - i % 2]);
    softmax.take(pass, tile);
  }
}

/// The grid is [blocks of rows x KV heads, parts]. A part takes every so many segments.
template <int Dim, DType Half>
SINKWELL_KERNEL(kAttentionThreads)
void attention_kernel(SINKWELL_PARAMETER(Problem) problem) {
  if (is_refused(problem)) return;
  auto& shared = *static_cast<SharedBlock<Dim>*>(shared_memory());
  if (thread_index() == 0) shared.block = find_block(problem);
  sync_block();
  const RowBlock& block = shared.block;
  if (block.rows == 0) return;

  Totals<Dim> memory;
  Totals<Dim>& totals = in_memory(memory);
  if (problem.states == nullptr) totals.clear(problem, block);
  SINKWELL_NO_UNROLL
  for (unsigned i = block_index().y;; i += grid_size().y) {
    const VisibleSegments segments(block.rule(problem), block.positions);
    if (i >= segments.size()) break;
    const Index earlier_key = i < grid_size().y ? -1 : segments[i - grid_size().y].begin;
    enter_segment<Dim, Half>(problem, shared, segments[i], earlier_key);
    Softmax<Dim, Half> softmax(problem, shared);
    attend_segment(problem, shared, softmax);
    if (problem.states == nullptr) {
      totals.merge(block, softmax);
    } else {
      keep_for_merging(problem, block, i, softmax);
    }
  }
  if (problem.states == nullptr) totals.write(problem, block);
}

template <int Dim>
void attend_with(const Problem& problem, Index parts, Stream stream) {
  const bool f16 = problem.stored == DType::f16 ||
                   (value_bytes(problem.stored) == 1 && problem.keys.scales_offset == 0 &&
                    problem.query.dtype == DType::f16);
  launch(f16 ? attention_kernel<Dim, DType::f16> : attention_kernel<Dim, DType::bf16>,
         {problem.blocks() * problem.kv_heads, parts, kAttentionThreads, sizeof(SharedBlock<Dim>)},
         stream, problem);
}

}  // namespace

void attend_segments(const Problem& problem, Index parts, Stream stream) {
  if (problem.dim == 64) attend_with<64>(problem, parts, stream);
  if (problem.dim == 128) attend_with<128>(problem, parts, stream);
  if (problem.dim == 256) attend_with<256>(problem, parts, stream);
}

}  // namespace sinkwell::cuda
