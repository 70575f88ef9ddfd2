#pragma once

#include "backends/cpu/generic/vector.h"

// Elementary functions, lane by lane. The polynomials are fitted for the least greatest error.
namespace sinkwell::cpu::SINKWELL_ISA {

/// At several vectors, a step at a time, so that their chains of latencies run side by side.
template <std::size_t N, class... Higher>
SINKWELL_INLINE std::array<Floats, N> polynomial(const std::array<Floats, N>& x, float constant,
                                                 Higher... higher) {
  std::array<Floats, N> sums;
  if constexpr (sizeof...(higher) > 0) sums = polynomial(x, higher...);
  SINKWELL_UNROLL
  for (std::size_t i = 0; i < N; ++i) {
    if constexpr (sizeof...(higher) == 0) {
      sums[i] = splat(constant);
    } else {
      sums[i] = madd(sums[i], x[i], splat(constant));
    }
  }
  return sums;
}

template <class... Coefficients>
SINKWELL_INLINE Floats polynomial(Floats x, Coefficients... coefficients) {
  return polynomial(std::array<Floats, 1>{x}, coefficients...)[0];
}

/// A relative error of 3e-8; of 3e-6, for weights that are rounded to bf16 but also give the lse;
/// or of 1e-4, which is far below that of any quantised value.
enum class Precision : std::uint8_t { full, half, rough };

// NOLINTBEGIN(modernize-use-std-numbers): a fitted coefficient is near ln 2, but is not it

/// (2^x - 1) / x, for x from -0.5 to 0.5.
template <Precision P, class Vectors>
SINKWELL_INLINE Vectors exp2_slope(const Vectors& x) {
  if constexpr (P == Precision::rough) {
    return polynomial(x, 0.693282902F, 0.242211014F, 0.0550089516F);
  } else if constexpr (P == Precision::half) {
    return polynomial(x, 0.693124175F, 0.240240991F, 0.0559064299F, 0.00958285574F);
  } else {
    return polynomial(x, std::numbers::ln2_v<float>, 0.240226507F, 0.0555035695F, 0.00961808302F,
                      0.00133908633F, 0.000154531634F);
  }
}

/// 2^x as power * 2^fraction, for x from -126 to 127.
struct Exp2Parts {
  Floats power;
  Floats fraction;
};

SINKWELL_INLINE Exp2Parts exp2_parts(Floats x) {
  // Adding 1.5 * 2^23 rounds to an integer, which lands in the low bits with the exponent's bias.
  constexpr float kShift = 0x1.8p23F + 127;
  const Floats shifted = x + kShift;
  return {as<Floats>(as<Words>(shifted) << 23U), x - (shifted - kShift)};
}

/// Anything smaller is exactly 0, which keeps denormals, slow on some processors, out of the sums.
constexpr float kSmallestExponent = -100;

/// Where one instruction takes a number's fraction and another scales by its whole part, an
/// exponential is little more than its polynomial, which is then for 0 to 1.
template <Precision P, class Vector, std::size_t N>
SINKWELL_INLINE void exp2_by_scaling(std::array<Vector, N>& x) {
  std::array<Vector, N> fractions;
  SINKWELL_UNROLL
  for (std::size_t i = 0; i < N; ++i) fractions[i] = Scaler<Vector>::fraction_of(x[i]);
  const auto powers =
      P == Precision::rough
          ? polynomial(fractions, 1.0F, 0.695116818F, 0.227644816F, 0.0770671964F)
          : polynomial(fractions, 1.0F, 0.693044841F, 0.241280213F, 0.0522424467F, 0.0134267015F);
  SINKWELL_UNROLL
  for (std::size_t i = 0; i < N; ++i)
    x[i] = Scaler<Vector>::scale(powers[i], x[i], kSmallestExponent);
}

// NOLINTEND(modernize-use-std-numbers)

/// 2^x for x up to 127, in place. 2^0 is exactly 1, and NaN stays NaN.
template <Precision P, std::size_t N>
SINKWELL_INLINE void exp2_each(std::array<Floats, N>& x) {
  if constexpr (P != Precision::full && Scaler<Floats>::kExists) return exp2_by_scaling<P>(x);
  std::array<Floats, N> powers;
  std::array<Floats, N> fractions;
  SINKWELL_UNROLL
  for (std::size_t i = 0; i < N; ++i) {
    const auto [power, fraction] = exp2_parts(x[i]);
    powers[i] = power;
    fractions[i] = fraction;
  }
  const std::array<Floats, N> slopes = exp2_slope<P>(fractions);
  SINKWELL_UNROLL
  for (std::size_t i = 0; i < N; ++i) {
    x[i] =
        x[i] < kSmallestExponent ? Floats{} : madd(fractions[i], slopes[i], splat(1)) * powers[i];
  }
}

/// Within 2 units in the last place.
SINKWELL_INLINE Floats exp2(Floats x) {
  std::array<Floats, 1> one{x};
  exp2_each<Precision::full>(one);
  return one[0];
}

/// Relative error under 4e-7, near zero too: a softcap multiplies the result.
SINKWELL_INLINE Floats tanh(Floats x) {
  const Words sign = as<Words>(x) & 0x80000000U;
  const Floats exponent = as<Floats>(as<Words>(x) ^ sign) * (-2 * std::numbers::log2e_v<float>);
  const auto [power, fraction] = exp2_parts(max(splat(kSmallestExponent), exponent));
  const Floats slope = exp2_slope<Precision::full>(fraction);
  const Floats below_one = madd(fraction * slope, -power, 1.0F - power);  // 1 - exp(-2|x|)
  return as<Floats>(as<Words>(below_one / (2.0F - below_one)) ^ sign);
}

struct CosSin {
  Floats cos;
  Floats sin;
};

/// Of an angle in units of 2^-32 turns. Absolute error under 2e-7.
SINKWELL_INLINE CosSin cos_sin(Words angle) {
  const Words quarter = (angle + (1U << 29U)) >> 30U;
  const Floats turns =
      __builtin_convertvector(as<Ints>(angle - (quarter << 30U)), Floats) * 0x1p-32F;
  const Floats square = turns * turns;
  const Floats sin =
      turns * polynomial(square, 6.28318548F, -41.3416634F, 81.5925446F, -75.4016113F);
  const Floats cos = polynomial(square, 1.0F, -19.7392082F, 64.9393692F, -85.448822F, 59.4241066F);
  const Ints odd = (quarter & 1U) != 0U;
  const Words half_turn = quarter >> 1U << 31U;
  return {as<Floats>(as<Words>(odd ? -sin : cos) ^ half_turn),
          as<Floats>(as<Words>(odd ? cos : sin) ^ half_turn)};
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
