#pragma once

#include "kernels/cpu/generic/vector.h"

// An arithmetic says how a row of queries or weights (left) meets a stored panel (right):
//   kPasses        multiply-adds for each group of panel rows
//   right, left    the operands of a pass. `keep` clears the hidden half of a pair of rows
//   multiply_add   into float32 sums
//   pack_query     turns a row of floats, in place, into what `left` reads
//   put_weights    the same for two vectors of weights, and adds them to `sum`
namespace sinkwell::cpu::SINKWELL_ISA {

/// Widens stored elements to float32, which is exact, and leaves queries and weights as they are.
template <Storage S>
struct Widened {
  static constexpr Storage kStorage = S;
  static constexpr int kPasses = rows_per_group(S);

  static SINKWELL_INLINE Floats right(const std::byte* group, int pass, Words keep) {
    if constexpr (S == Storage::f32) {
      return load(group);
    } else if constexpr (S == Storage::f16) {
      return widen_f16(load<Halves>(group));
    } else {
      const Words pair = load<Words>(group) & keep;
      return as<Floats>(pass == 0 ? pair << 16U : pair & 0xffff0000U);
    }
  }

  static SINKWELL_INLINE Floats left(const float* row, Index group, int pass) {
    return splat(row[group * kPasses + pass]);
  }

  static SINKWELL_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
    return madd(a, b, sum);
  }

  static void pack_query(float* /*row*/, Index /*floats*/) {}

  static SINKWELL_INLINE Floats put_weights(float* row, Index at, Floats low, Floats high,
                                            Floats sum) {
    store(row + at, low);
    store(row + at + kLanes, high);
    return sum + (low + high);
  }
};

using WidenedBf16 = Widened<Storage::bf16>;

}  // namespace sinkwell::cpu::SINKWELL_ISA
