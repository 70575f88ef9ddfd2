#include "instructions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace emulation {
namespace {

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is only arithmetic
const auto kF16Values = []() noexcept {
  std::array<float, 1U << 16U> values{};
  for (unsigned bits = 0; bits < values.size(); ++bits) {
    const auto exponent = static_cast<int>(bits >> 10U & 31U);
    const auto fraction = static_cast<float>(bits & 1023U);
    float size = std::ldexp(exponent == 0 ? fraction : 1024 + fraction, std::max(exponent, 1) - 25);
    if (exponent == 31) size = fraction == 0 ? HUGE_VALF : std::numeric_limits<float>::quiet_NaN();
    values[bits] = bits >> 15U == 0 ? size : -size;
  }
  return values;
}();

template <bool F16>
float value_of(std::uint32_t bits) {
  return F16 ? kF16Values[bits & 0xffffU] : std::bit_cast<float>(bits << 16U);
}

template <class Operand>
Operand& of(const Operands& lanes, int lane) {
  return *static_cast<Operand*>(lanes[lane]);
}

// "ldmatrix": threads 8i to 8i + 7 give the addresses of the rows of matrix i. Each group of four
// threads receives one row, in order, and with .trans one column.
template <bool Transposed>
void load(const Operands& lanes) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    std::array<const std::uint16_t*, 8> rows{};
    for (int row = 0; row < 8; ++row) {
      rows[row] = static_cast<const std::uint16_t*>(of<MatrixLoad>(lanes, 8 * matrix + row).row);
      check_shared(rows[row], 16);
    }
    const auto element = [&](int row, int column) -> std::uint32_t {
      return Transposed ? rows[column][row] : rows[row][column];
    };
    for (int lane = 0; lane < kLanes; ++lane) {
      const int column = lane % 4 * 2;
      of<MatrixLoad>(lanes, lane).words[matrix] =
          element(lane / 4, column) | element(lane / 4, column + 1) << 16U;
    }
  }
}

template <std::size_t Columns>
using Matrix = std::array<std::array<float, Columns>, 16>;

void add_product(const Matrix<16>& a, const Matrix<8>& b, Matrix<8>& c) {
  using Four [[gnu::vector_size(16)]] = float;
  const auto right = std::bit_cast<std::array<std::array<Four, 2>, 16>>(b);
  for (int row = 0; row < 16; ++row) {
    auto sums = std::bit_cast<std::array<Four, 2>>(c[row]);
    for (int k = 0; k < 16; ++k) {
      sums[0] += a[row][k] * right[k][0];
      sums[1] += a[row][k] * right[k][1];
    }
    c[row] = std::bit_cast<std::array<float, 8>>(sums);
  }
}

// "Matrix Fragments for mma.m16n8k16 with floating point type". Element i of a fragment of halves
// is in register i / 2, the even ones in its low half. The manual leaves the order and the rounding
// of the sum open: here it is in order of k, so a key in another slot changes the bits.
template <bool F16>
void multiply(const Operands& lanes) {
  Matrix<16> a;
  Matrix<8> b;
  Matrix<8> c;
  const auto half = [](const std::uint32_t* words, int i) {
    return value_of<F16>(words[i / 2] >> (i % 2 * 16));
  };
  for (int lane = 0; lane < kLanes; ++lane) {
    const Product& own = of<Product>(lanes, lane);
    const int group = lane / 4;
    const int in_group = lane % 4;
    for (int i = 0; i < 8; ++i) {
      const int row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
      a[row][in_group * 2 + i % 2 + (i < 4 ? 0 : 8)] = half(own.a, i);
    }
    for (int i = 0; i < 4; ++i) {
      b[in_group * 2 + i % 2 + (i < 2 ? 0 : 8)][group] = half(own.b.data(), i);
      c[i < 2 ? group : group + 8][in_group * 2 + i % 2] = own.c[i];
    }
  }
  add_product(a, b, c);
  for (int lane = 0; lane < kLanes; ++lane) {
    float* sums = of<Product>(lanes, lane).c;
    for (int i = 0; i < 4; ++i) sums[i] = c[lane / 4 + (i < 2 ? 0 : 8)][lane % 4 * 2 + i % 2];
  }
}

}  // namespace

float widen(bool f16, std::uint32_t bits) {
  return f16 ? value_of<true>(bits) : value_of<false>(bits);
}

std::uint32_t narrow(bool f16, float value) {
  if (std::isnan(value)) return 0x7fff;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (!f16) return (bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U;
  const std::uint32_t sign = bits >> 16U & 0x8000U;
  const float size = std::abs(value);
  if (size >= 65520) return sign | 0x7c00U;
  if (size < 0x1p-14F) return sign | static_cast<std::uint32_t>(std::lrint(size * 0x1p24F));
  const std::uint32_t rebased = (bits & 0x7fffffffU) - ((127U - 15U) << 23U);
  return sign | (rebased + 0xfffU + (rebased >> 13U & 1U)) >> 13U;
}

void vote_any(const Operands& lanes) {
  bool any = false;
  for (int lane = 0; lane < kLanes; ++lane) any |= of<bool>(lanes, lane);
  for (int lane = 0; lane < kLanes; ++lane) of<bool>(lanes, lane) = any;
}

void shuffle_butterfly(const Operands& lanes) {
  for (int lane = 0; lane < kLanes; ++lane) {
    auto& own = of<Shuffle>(lanes, lane);
    own.result = of<Shuffle>(lanes, (lane ^ own.bits) % kLanes).value;
  }
}

void load_matrices(const Operands& lanes) { load<false>(lanes); }
void load_matrices_transposed(const Operands& lanes) { load<true>(lanes); }
void multiply_f16(const Operands& lanes) { multiply<true>(lanes); }
void multiply_bf16(const Operands& lanes) { multiply<false>(lanes); }

}  // namespace emulation
