#pragma once

#include "backends/gpu/device/elements.h"

// What stored elements stand for, apart from a token's scale. A cache's codes are those of
// core/codecs, and each is exactly a bf16.
namespace sinkwell::gpu {

/// These take two codes, each at the low end of 16 bits, to two bf16.
SINKWELL_DEVICE std::uint32_t widen_own_fp8(std::uint32_t two) {
  return (two & 0x007f007fU) << 4U | (two & 0x00800080U) << 8U | 0x38003800U;
}

/// The low seven bits become a fraction behind 1, and the top bit takes 1 or else 2 away.
SINKWELL_DEVICE std::uint32_t widen_int8(std::uint32_t two) {
  return add_bf16_pairs(two | 0x3f803f80U, 0xc000c000U - (two & 0x00800080U));
}

/// Two codes that share a byte. Each becomes 2 + code / 8, and then loses 3.
SINKWELL_DEVICE std::uint32_t widen_int4(std::uint32_t byte) {
  return add_bf16_pairs(((byte & 0xffU) * 0x8008U & 0x00780078U) | 0x40004000U, 0xc040c040U);
}

/// Calls `use(widen)` with the side's own function from eight codes, which are two words or for
/// int4 the first, to a chunk of operands. So a loop in `use` chooses only once.
template <class Use>
SINKWELL_DEVICE void with_widening(const Side& side, const Use& use) {
  const auto in_pairs = [&](const auto& two) {
    use([&](std::uint32_t low, std::uint32_t high) {
      return Chunk{{two(low, 0), two(low, 1), two(high, 0), two(high, 1)}};
    });
  };
  if (side.dtype == DType::q8_0) {
    in_pairs([](std::uint32_t word, int half) { return widen_int8(spread_bytes(word, half)); });
  } else if (side.dtype == DType::q4_0) {
    use([](std::uint32_t word, std::uint32_t /*high*/) {
      return Chunk{{widen_int4(word), widen_int4(word >> 8U), widen_int4(word >> 16U),
                    widen_int4(word >> 24U)}};
    });
  } else if (side.is_scaled()) {
    in_pairs([](std::uint32_t word, int half) { return widen_own_fp8(spread_bytes(word, half)); });
  } else if (const DType dtype = side.dtype; side.operand == DType::f16) {
    in_pairs([=](std::uint32_t word, int half) {
      return widen_fp8_pair<DType::f16>(dtype, spread_bytes(word, half));
    });
  } else {
    in_pairs([=](std::uint32_t word, int half) {
      return widen_fp8_pair<DType::bf16>(dtype, spread_bytes(word, half));
    });
  }
}

/// Where a byte of a token's row lies, given the address of its first.
SINKWELL_DEVICE Index byte_of(const Side& side, Index token, int byte) {
  if (!side.swizzled) return token + byte;
  return (token ^ byte % kLineBytes) + byte / kLineBytes * Index{kSlabBytes};
}

/// For a side that has neither scales nor blocks.
SINKWELL_DEVICE void* element_of(const Side& side, Index token, int channel) {
  return at_address<void>(side.swizzled
                              ? byte_of(side, token, 2 * channel)
                              : token + channel * side.channel_stride * value_bytes(side.dtype));
}

/// One element of any side, slowly.
SINKWELL_DEVICE float load_channel(const Side& side, Index token, int channel) {
  const auto* bytes = at_address<const std::uint8_t>(token);
  if (side.is_scaled()) {
    if (side.dtype == DType::q4_0) {
      return widen<DType::bf16>(widen_int4(bytes[channel / 2]) >> channel % 2 * 16U);
    }
    const std::uint32_t code = bytes[channel];
    return widen<DType::bf16>(side.dtype == DType::q8_0 ? widen_int8(code) : widen_own_fp8(code));
  }
  if (!is_block(side.dtype)) return load_element(side.dtype, element_of(side, token, channel), 0);
  constexpr int kValues = kBlockValues;
  const std::uint8_t* block = bytes + channel / kValues * element_bytes(side.dtype);
  const std::uint8_t* codes = block + kBlockScaleBytes;
  const int own = channel % kValues;
  const int code = side.dtype == DType::q8_0 ? static_cast<std::int8_t>(codes[own])
                                             : (codes[own % 16] >> own / 16 * 4 & 15) - 8;
  return static_cast<float>(code) * widen_f16(block[0] | block[1] << 8U);
}

}  // namespace sinkwell::gpu
