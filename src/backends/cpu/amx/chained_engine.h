#pragma once

#include "backends/cpu/generic/arithmetic.h"
#include "backends/cpu/generic/vector_engine.h"

// The tile unit's bf16 product, bit for bit, in vector FMAs. Of every 32 panel rows, the even and
// the odd products each form a chain from zero, and the result is sum + (even + odd), with
// denormals flushed throughout. So decode, whose few rows would leave the tiles mostly empty, runs
// in the loop that a processor without them has.
namespace sinkwell::cpu::amx {

/// `Widening` takes a panel's elements to float32, an even row and then an odd one.
template <class Widening>
struct Chained : Widening {};

template <class Widening>
constexpr int kChains<Chained<Widening>> = 2;

/// It takes no more than kMaxRows.
template <class Widening, template <Storage, int> class From>
class ChainedEngine {
  using Inner = VectorEngine<Chained<Widening>, From>;

 public:
  static constexpr int kRows = Inner::kRows;

  static void multiply(const Product& product, Lookahead& lookahead) {
    constexpr unsigned kFlushDenormals = 0x8040;
    constexpr Index kStride = kMaxHeadDim + kStrip;
    alignas(kCacheLine) std::array<float, kMaxRows * kStride> left;
    for (Index row = 0; row < product.rows; ++row) {
      const auto* pairs =
          reinterpret_cast<const std::uint16_t*>(product.left + row * product.left_stride);
      for (Index i = product.depth.begin & -kStrip; i < product.depth.end; i += kLanes) {
        store(&left[row * kStride + i], widen_bf16(load<Halves>(pairs + i)));
      }
    }
    Product widened = product;
    widened.left = left.data();
    widened.left_stride = kStride;
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | kFlushDenormals);
    Inner::multiply(widened, lookahead);
    _mm_setcsr(mode);
  }
};

template <class Widening>
constexpr Engine kInChains = engine_of<ChainedEngine, Widening>(0);

}  // namespace sinkwell::cpu::amx
