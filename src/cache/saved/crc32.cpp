#include "cache/saved/crc32.h"

#include <array>
#include <cstring>

#ifdef __x86_64__
#include <wmmintrin.h>
#endif

namespace sinkwell::saved {
namespace {

// Polynomials are reflected: the highest bit of a word is x^0.
constexpr std::uint32_t kOne = 0x80000000U;

constexpr std::uint32_t times_x(std::uint32_t a) { return a >> 1U ^ (a & 1U) * 0xedb88320U; }

constexpr std::uint32_t product(std::uint32_t a, std::uint32_t b) {
  std::uint32_t sum = 0;
  for (; a != 0; a <<= 1U, b = times_x(b)) sum ^= (a >> 31U) * b;
  return sum;
}

constexpr std::uint32_t power(std::uint32_t base, Index exponent) {
  std::uint32_t result = kOne;
  for (; exponent > 0; exponent /= 2, base = product(base, base)) {
    if (exponent % 2 != 0) result = product(result, base);
  }
  return result;
}

/// Table k holds what a byte adds when k more bytes follow it.
constexpr auto kTables = [] {
  std::array<std::array<std::uint32_t, 256>, 8> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t value = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) value = times_x(value);
      table[byte] = value;
    }
  }
  return tables;
}();

std::uint32_t by_tables(std::uint32_t state, std::span<const std::byte> bytes) {
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    word ^= state;
    state = 0;
    for (unsigned i = 0; i < 8; ++i) state ^= kTables[7 - i][word >> 8 * i & 0xffU];
  }
  for (const std::byte byte : bytes) {
    state = state >> 8U ^ kTables[0][(state ^ std::to_integer<std::uint32_t>(byte)) & 0xffU];
  }
  return state;
}

#ifdef __x86_64__
constexpr std::size_t kBlock = 128;

/// Carry-less products fold each block onto the next, which leaves the remainder as it is. Several
/// times as fast as the tables, which then take the last block and the tail.
[[gnu::target("pclmul")]] std::uint32_t by_folding(std::uint32_t state,
                                                   std::span<const std::byte> bytes) {
  // A reflected 64 x 32-bit product comes out 33 places higher in its 128 bits.
  constexpr std::uint32_t kForLow = power(times_x(kOne), 8 * kBlock + 64 - 33);
  constexpr std::uint32_t kForHigh = power(times_x(kOne), 8 * kBlock - 33);
  const __m128i factors = _mm_set_epi64x(kForHigh, kForLow);
  struct Lane {
    __m128i bits;
  };
  std::array<Lane, kBlock / sizeof(Lane)> lanes{};
  std::memcpy(lanes.data(), bytes.data(), kBlock);
  lanes[0].bits ^= _mm_set_epi64x(0, state);
  for (bytes = bytes.subspan(kBlock); bytes.size() >= kBlock; bytes = bytes.subspan(kBlock)) {
    const auto* next = reinterpret_cast<const __m128i*>(bytes.data());
    for (Lane& lane : lanes) {
      lane.bits = _mm_clmulepi64_si128(lane.bits, factors, 0x00) ^
                  _mm_clmulepi64_si128(lane.bits, factors, 0x11) ^ _mm_loadu_si128(next++);
    }
  }
  return by_tables(by_tables(0, std::as_bytes(std::span(lanes))), bytes);
}
#endif

}  // namespace

std::uint32_t crc32(std::span<const std::byte> bytes) {
#ifdef __x86_64__
  if (bytes.size() >= kBlock && __builtin_cpu_supports("pclmul")) return ~by_folding(~0U, bytes);
#endif
  return ~by_tables(~0U, bytes);
}

std::uint32_t crc32_share(std::span<const std::byte> piece, Index bytes_after) {
  return product(crc32(piece), power(kOne >> 8U, bytes_after));
}

}  // namespace sinkwell::saved
