#pragma once

#include "kernels/cpu/generic/vector.h"

// Elementary functions, lane by lane. The polynomials interpolate at Chebyshev nodes.
namespace sinkwell::cpu::SINKWELL_ISA {

template <class... Higher>
SINKWELL_INLINE Floats polynomial(Floats x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return madd(polynomial(x, higher...), x, splat(constant));
  }
}

/// 2^x as power * (1 + fraction * slope), for x from -126 to 127. Relative error of slope: 3e-8.
struct Exp2Parts {
  Floats power;
  Floats fraction;
  Floats slope;
};

SINKWELL_INLINE Exp2Parts exp2_parts(Floats x) {
  // Adding 1.5 * 2^23 rounds to an integer, which lands in the low bits with the exponent's bias.
  constexpr float kShift = 0x1.8p23F + 127;
  const Floats shifted = x + kShift;
  const Floats fraction = x - (shifted - kShift);
  return {as<Floats>(as<Words>(shifted) << 23U), fraction,
          polynomial(fraction, std::numbers::ln2_v<float>, 0.240226507F, 0.0555035695F,
                     0.00961808302F, 0.00133908633F, 0.000154531634F)};
}

/// Anything smaller is exactly 0, which keeps denormals, slow on some processors, out of the sums.
constexpr float kSmallestExponent = -100;

/// 2^x for x up to 127, within 2 units in the last place. 2^0 is exactly 1, and NaN stays NaN.
SINKWELL_INLINE Floats exp2(Floats x) {
  const auto [power, fraction, slope] = exp2_parts(x);
  return x < kSmallestExponent ? Floats{} : madd(fraction, slope, splat(1)) * power;
}

/// Relative error under 4e-7, near zero too: a softcap multiplies the result.
SINKWELL_INLINE Floats tanh(Floats x) {
  const Words sign = as<Words>(x) & 0x80000000U;
  const Floats exponent = as<Floats>(as<Words>(x) ^ sign) * (-2 * std::numbers::log2e_v<float>);
  const auto [power, fraction, slope] = exp2_parts(max(splat(kSmallestExponent), exponent));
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
