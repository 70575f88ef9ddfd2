#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

// A model of how a Hopper tensor core rounds. It needs nothing else of the emulation, so the tests
// also compare a real device with it.
namespace emulation {

/// The 16 terms of a row or a column, in f16 or bf16.
using Terms = std::array<std::uint16_t, 16>;

inline constexpr std::uint32_t kNanResult = 0x7fffffff;

inline double two_to_the(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52U);
}

/// A denormal has the exponent of the least normal number.
inline int exponent_of_half(bool f16, std::uint16_t bits) {
  return std::max((bits & 0x7fff) >> (f16 ? 10 : 7), 1) - (f16 ? 15 : 127);
}

inline double value_of_half(bool f16, std::uint16_t bits) {
  if (!f16) return std::bit_cast<float>(std::uint32_t{bits} << 16U);
  const int field = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double size = (field == 0 ? fraction : 1024 + fraction) * two_to_the(std::max(field, 1) - 25);
  if (field == 31) size = fraction == 0 ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
  return bits >> 15 == 0 ? size : -size;
}

/// c + a . b. Products are exact and not normalised. All 17 terms are cut, toward zero, 25 bits
/// below the largest exponent or 2^-133, and added exactly. The sum is cut toward zero to float32,
/// or overflows to infinity.
inline float tensor_core_sum(bool f16, const Terms& a, const Terms& b, float c) {
  std::array<double, 16> products{};
  double plain = c;
  int top = c == 0 ? -133 : std::max(std::ilogb(c), -126);
  for (std::size_t k = 0; k < products.size(); ++k) {
    products[k] = value_of_half(f16, a[k]) * value_of_half(f16, b[k]);
    plain += products[k];
    if (products[k] != 0) {
      top = std::max(top, exponent_of_half(f16, a[k]) + exponent_of_half(f16, b[k]));
    }
  }
  if (std::isnan(plain)) return std::bit_cast<float>(kNanResult);
  if (std::isinf(plain)) return static_cast<float>(plain);
  const double scale = two_to_the(25 - top);
  auto units = static_cast<std::int64_t>(c * scale);
  for (const double product : products) units += static_cast<std::int64_t>(product * scale);
  const double sum = static_cast<double>(units) / scale;
  if (std::abs(sum) >= 0x1p128) return sum < 0 ? -HUGE_VALF : HUGE_VALF;
  const auto nearest = static_cast<float>(sum);
  return std::abs(nearest) > std::abs(sum) ? std::nextafter(nearest, 0.0F) : nearest;
}

}  // namespace emulation
