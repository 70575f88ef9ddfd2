#include "backends/cpu/table_rotation.h"

#include <array>
#include <iterator>

#include "backends/cpu/kernel.h"
#include "backends/cpu/plan.h"
#include "core/parallel.h"
#include "core/thread_count.h"

namespace sinkwell::cpu {
namespace {

struct Turn {
  Index token;
  Index position;
};

std::vector<float> zeros_like(const ConstTensor& tensor) {
  const auto [tokens, heads, dim] = tensor.shape;
  return std::vector<float>(static_cast<std::size_t>(tokens * heads * dim));
}

ConstTensor as_tokens(const Matrix& table) {
  const auto [rows, pairs] = table.shape;
  return {table.data, table.dtype, {rows, 1, pairs}, {table.strides[0], 0, table.strides[1]}};
}

/// One rounding for each operation and none fused, so vector code gives the same bits as any other.
template <Index Step>
void rotate(float* x, float* y, const float* cos, const float* sin, Index pairs) {
  for (Index i = 0; i < pairs; ++i) {
    const float turned = x[Step * i] * cos[i] - y[Step * i] * sin[i];
    y[Step * i] = y[Step * i] * cos[i] + x[Step * i] * sin[i];
    x[Step * i] = turned;
  }
}

std::vector<float> rotated(const ConstTensor& given, const std::vector<Turn>& turns,
                           const SequenceArrays& arrays, const Threads& threads) {
  const Kernel& kernel = *chosen_isa().kernel;
  const Index heads = given.shape[1];
  const Index dim = given.shape[2];
  const Index pairs = arrays.rotary_cos.shape[1];
  std::vector<float> copy = zeros_like(given);
  const auto turn = [&](Index i, int /*worker*/) {
    std::array<float, kMaxHeadDim / 2> cos;
    std::array<float, kMaxHeadDim / 2> sin;
    kernel.widen_token(as_tokens(arrays.rotary_cos), turns[i].position, cos.data());
    kernel.widen_token(as_tokens(arrays.rotary_sin), turns[i].position, sin.data());
    float* row = copy.data() + turns[i].token * heads * dim;
    kernel.widen_token(given, turns[i].token, row);
    for (Index head = 0; head < heads; ++head, row += dim) {
      if (arrays.rotary_interleaved) {
        rotate<2>(row, row + 1, cos.data(), sin.data(), pairs);
      } else {
        rotate<1>(row, row + pairs, cos.data(), sin.data(), pairs);
      }
    }
  };
  const int workers = threads_to_move(static_cast<double>(copy.size()), thread_count(threads));
  parallel_for(std::ssize(turns), workers, turn, threads.pool);
  return copy;
}

}  // namespace

std::vector<float> widened(const ConstTensor& tensor) {
  const Kernel& kernel = *chosen_isa().kernel;
  const auto [tokens, heads, dim] = tensor.shape;
  std::vector<float> copy = zeros_like(tensor);
  for (Index token = 0; token < tokens; ++token) {
    kernel.widen_token(tensor, token, copy.data() + token * heads * dim);
  }
  return copy;
}

std::vector<float> rotated_queries(const ConstTensor& query, std::span<const Extent> extents,
                                   const SequenceArrays& arrays, const Threads& threads) {
  const Index step = arrays.lengths.queries_advance ? 1 : 0;
  std::vector<Turn> turns;
  for (const Extent& own : extents) {
    for (Index i = 0; i < own.queries; ++i) {
      turns.push_back({own.first_query + i, own.rotary_base + step * i});
    }
  }
  return rotated(query, turns, arrays, threads);
}

std::vector<float> rotated_keys(const ConstTensor& key, std::span<const Extent> extents,
                                const SequenceArrays& arrays, const Threads& threads) {
  std::vector<Turn> turns;
  for (const Extent& own : extents) {
    for (Index i = 0; i < own.added; ++i) turns.push_back({own.first_new + i, own.rotary_base + i});
  }
  return rotated(key, turns, arrays, threads);
}

}  // namespace sinkwell::cpu
