#include "tensor_core.h"

#include <algorithm>
#include <bit>

#include "rounding.h"

// The loops over columns have no branches, so that the compiler makes vectors of them.
#if defined(__x86_64__) && defined(__GLIBC__)
#define SINKWELL_FOR_EACH_VECTOR_WIDTH __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define SINKWELL_FOR_EACH_VECTOR_WIDTH
#endif
#define SINKWELL_INLINE [[gnu::always_inline]] inline

namespace emulation {
namespace {

constexpr int kDepth = 16;
/// The exponent of a zero.
constexpr int kNone = -1000;
/// While the largest exponent is no further from 0, float32 holds every product that counts.
constexpr int kRange = 100;
constexpr int kInfinity = 0x7f800000;

SINKWELL_INLINE int mask(bool condition) { return -static_cast<int>(condition); }
SINKWELL_INLINE int choose(bool condition, int yes, int no) {
  return (yes & mask(condition)) | (no & ~mask(condition));
}
SINKWELL_INLINE float as_float(int bits) { return __builtin_bit_cast(float, bits); }
SINKWELL_INLINE int as_bits(float value) { return __builtin_bit_cast(int, value); }
SINKWELL_INLINE int size_of(int bits) { return bits & 0x7fffffff; }
SINKWELL_INLINE int larger(int a, int b) { return a > b ? a : b; }
SINKWELL_INLINE int smaller(int a, int b) { return a < b ? a : b; }
SINKWELL_INLINE float power_of_two(int exponent) { return as_float((exponent + 127) << 23); }

SINKWELL_INLINE int as_result(int bits) {
  return choose(size_of(bits) > kInfinity, kNanResult, bits);
}

/// The bits of the float32 of the same value as the lower 16.
template <bool F16>
SINKWELL_INLINE int widened(std::uint32_t half) {
  if constexpr (!F16) return static_cast<int>(half << 16U);
  const auto size = static_cast<int>(half & 0x7fffU);
  const int normal = (size << 13) + choose(size >= 0x7c00, 224 << 23, 112 << 23);
  const int denormal = as_bits(static_cast<float>(size) * 0x1p-24F);
  return choose(size < 0x400, denormal, normal) | static_cast<int>((half & 0x8000U) << 16U);
}

SINKWELL_INLINE int exponent_of(int bits, int least) {
  return choose(size_of(bits) == 0, kNone, larger((size_of(bits) >> 23) - 127, least));
}

SINKWELL_INLINE int finite_or_zero(int bits) { return bits & mask(size_of(bits) < kInfinity); }

/// Turns finite numbers other than zero into 1 or -1, whose sums cannot overflow.
SINKWELL_INLINE float kind_of(int bits) {
  const int one = (bits ^ size_of(bits)) | 0x3f800000;
  return as_float(choose(finite_or_zero(size_of(bits)) != 0, one, bits));
}

SINKWELL_INLINE void find_kinds(const int* bits, float* kinds, int count) {
  for (int i = 0; i < count; ++i) kinds[i] = kind_of(bits[i]);
}

/// In `values` and `exponents`, infinities and NaN count as zero.
template <int Count>
struct Numbers {
  alignas(64) std::array<int, Count> bits;
  alignas(64) std::array<float, Count> values;
  alignas(64) std::array<int, Count> exponents;

  template <bool F16>
  SINKWELL_INLINE void split() {
    for (int i = 0; i < Count; ++i) {
      values[i] = as_float(finite_or_zero(bits[i]));
      exponents[i] = exponent_of(finite_or_zero(bits[i]), F16 ? -14 : -126);
    }
  }
};

template <bool F16>
SINKWELL_INLINE bool all_finite(const std::uint32_t* words, int count) {
  constexpr std::uint32_t kField = F16 ? 0x7c007c00U : 0x7f807f80U;
  constexpr std::uint32_t kStep = F16 ? 0x04000400U : 0x00800080U;
  std::uint32_t carries = 0;
  for (int i = 0; i < count; ++i) carries |= (words[i] & kField) + kStep;
  return (carries & 0x80008000U) == 0;
}

SINKWELL_INLINE bool all_zero(const std::array<std::uint32_t, 8>& words) {
  std::uint32_t any = 0;
  for (const std::uint32_t word : words) any |= word;
  return (any & 0x7fff7fffU) == 0;
}

SINKWELL_INLINE bool all_zero(const LeftMatrix& rows) {
  bool zero = true;
  for (const auto& row : rows) zero = zero && all_zero(row);
  return zero;
}

template <int Columns>
using Right = Numbers<kDepth * Columns>;
using Left = Numbers<kDepth * 16>;

struct Unusual {
  /// Some sums are beyond `kRange`. They are left as NaN.
  bool extreme;
  /// Some of `c` is not finite. It has counted as zero.
  bool special;
};

template <int Columns>
SINKWELL_INLINE Unusual add_finite(const Left& a, int row, const Right<Columns>& b, const float* c,
                                   std::array<int, Columns>& sums) {
  int flags = 0;
#pragma GCC unroll 1
  for (int n = 0; n < Columns; ++n) {
    const int start = finite_or_zero(as_bits(c[n]));
    int top = exponent_of(start, -126);
#pragma GCC unroll 16
    for (int k = 0; k < kDepth; ++k) {
      top = larger(top, a.exponents[row * kDepth + k] + b.exponents[k * Columns + n]);
    }
    const int usual = smaller(larger(top, -kRange), kRange);
    const int extreme = mask(top != usual) & mask(top > kNone / 2);
    const float scale = as_float(as_bits(power_of_two(25 - usual)) & ~extreme);
    // A term is below 2^27, so all 17 would not fit in one integer.
    std::array<int, 2> parts{static_cast<int>(as_float(start) * scale), 0};
#pragma GCC unroll 16
    for (int k = 0; k < kDepth; ++k) {
      parts[k % 2] +=
          static_cast<int>(a.values[row * kDepth + k] * b.values[k * Columns + n] * scale);
    }
    const double exact = static_cast<double>(parts[0]) + static_cast<double>(parts[1]);
    const auto cut = __builtin_bit_cast(std::uint64_t, exact) & ~std::uint64_t{0} << 29U;
    const float sum =
        static_cast<float>(__builtin_bit_cast(double, cut)) * power_of_two(usual - 25);
    sums[n] = as_bits(sum) | extreme;
    flags |= (extreme & 1) | (mask(start != as_bits(c[n])) & 2);
  }
  return {(flags & 1) != 0, (flags & 2) != 0};
}

[[gnu::noinline, gnu::flatten]] void add_extreme(bool f16, const std::array<std::uint32_t, 8>& a,
                                                 const std::uint32_t* b, const float* c, int* sums,
                                                 int columns) {
  for (int n = 0; n < columns; ++n) {
    if (size_of(sums[n]) <= kInfinity) continue;
    std::array<std::uint32_t, 8> column{};
    for (int k = 0; k < 8; ++k) column[k] = b[k * columns + n];
    sums[n] =
        as_bits(tensor_core_sum(f16, std::bit_cast<Terms>(a), std::bit_cast<Terms>(column), c[n]));
  }
}

/// Replaces the sums that have an infinity or a NaN among their operands.
template <int Columns>
SINKWELL_INLINE void add_special(const Left& a, int row, const float* kinds, const float* c,
                                 std::array<int, Columns>& sums) {
  std::array<float, kDepth> left;
  find_kinds(&a.bits[std::size_t{kDepth} * row], left.data(), kDepth);
#pragma GCC unroll 1
  for (int n = 0; n < Columns; ++n) {
    float sum = kind_of(as_bits(c[n]));
#pragma GCC unroll 16
    for (int k = 0; k < kDepth; ++k) sum += left[k] * kinds[k * Columns + n];
    sums[n] = choose(size_of(as_bits(sum)) >= kInfinity, as_result(as_bits(sum)), sums[n]);
  }
}

/// With a finite b, a row of zeros changes only the sign of a zero and the bits of a NaN.
SINKWELL_INLINE void add_zeros(float* c, int count) {
  for (int i = 0; i < count; ++i) c[i] = as_float(as_result(as_bits(c[i] + 0.0F)));
}

template <bool F16, int Columns>
SINKWELL_INLINE void widen(const LeftMatrix& a, const std::uint32_t* b, Left& left,
                           Right<Columns>& right) {
  const auto words = __builtin_bit_cast(std::array<std::uint16_t, kDepth * 16>, a);
  for (int i = 0; i < kDepth * 16; ++i) left.bits[i] = widened<F16>(words[i]);
  for (int k = 0; k < kDepth; k += 2) {
#pragma GCC unroll 1
    for (int n = 0; n < Columns; ++n) {
      right.bits[k * Columns + n] = widened<F16>(b[k / 2 * Columns + n]);
      right.bits[(k + 1) * Columns + n] = widened<F16>(b[k / 2 * Columns + n] >> 16U);
    }
  }
  left.split<F16>();
  right.template split<F16>();
}

template <bool F16, int Columns>
SINKWELL_INLINE void add_rows(const LeftMatrix& a, const std::uint32_t* b, float* c) {
  const bool finite = all_finite<F16>(b, 8 * Columns);
  if (finite && all_zero(a)) return add_zeros(c, 16 * Columns);
  Left left;
  Right<Columns> right;
  widen<F16, Columns>(a, b, left, right);
  std::array<float, std::size_t{kDepth} * Columns> kinds;
  bool has_kinds = false;
  for (int row = 0; row < 16; ++row, c += Columns) {
    std::array<int, Columns> sums;
    Unusual unusual{};
    if (all_zero(a[row])) {
      add_zeros(c, Columns);
      if (finite) continue;
      for (int n = 0; n < Columns; ++n) sums[n] = as_bits(c[n]);
    } else {
      unusual = add_finite<Columns>(left, row, right, c, sums);
    }
    if (unusual.extreme) add_extreme(F16, a[row], b, c, sums.data(), Columns);
    if (unusual.special || !finite || !all_finite<F16>(a[row].data(), 8)) {
      if (!has_kinds) find_kinds(right.bits.data(), kinds.data(), kDepth * Columns);
      has_kinds = true;
      add_special<Columns>(left, row, kinds.data(), c, sums);
    }
    for (int n = 0; n < Columns; ++n) c[n] = as_float(sums[n]);
  }
}

template <int Columns>
SINKWELL_INLINE void add_rows(bool f16, const LeftMatrix& a, const std::uint32_t* b, float* c) {
  f16 ? add_rows<true, Columns>(a, b, c) : add_rows<false, Columns>(a, b, c);
}

SINKWELL_FOR_EACH_VECTOR_WIDTH void add_in_vectors(bool f16, const LeftMatrix& a,
                                                   const std::uint32_t* b, float* c, int columns) {
  if (columns == 8) {
    add_rows<8>(f16, a, b, c);
  } else if (columns == 64) {
    add_rows<64>(f16, a, b, c);
  } else {
    add_rows<128>(f16, a, b, c);
  }
}

}  // namespace

void add_product(bool f16, const LeftMatrix& a, const std::uint32_t* b, float* c, int columns) {
  add_in_vectors(f16, a, b, c, columns);
}

}  // namespace emulation
