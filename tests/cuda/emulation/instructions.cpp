#include "instructions.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "rounding.h"
#include "shared_memory.h"
#include "tensor_core.h"

namespace emulation {
namespace {

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is only arithmetic
const auto kF16Values = []() noexcept {
  std::array<float, 1U << 16U> values{};
  for (unsigned bits = 0; bits < values.size(); ++bits) {
    values[bits] = static_cast<float>(value_of_half(true, static_cast<std::uint16_t>(bits)));
  }
  return values;
}();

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

void vote(const Meeting& meeting) {
  bool any = false;
  for (int lane = 0; lane < kLanes; ++lane) any |= meeting.of<bool>(lane);
  for (int lane = 0; lane < kLanes; ++lane) meeting.of<bool>(lane) = any;
}

struct Shuffle {
  std::uint64_t value;
  int lane;
  std::uint64_t result;
};

void exchange(const Meeting& meeting) {
  for (int lane = 0; lane < kLanes; ++lane) {
    auto& own = meeting.of<Shuffle>(lane);
    own.result = meeting.of<Shuffle>(own.lane & (kLanes - 1)).value;
  }
}

struct MatrixLoad {
  std::uint32_t* words;
  const void* row;
};

// "ldmatrix": threads 8i to 8i + 7 give the addresses of the rows of matrix i. Each group of four
// threads receives one row, in order, and with .trans one column.
template <bool Transposed>
void load(const Meeting& meeting) {
  std::array<std::array<std::uint16_t, 8>, kLanes> rows;
  for (int lane = 0; lane < kLanes; ++lane) {
    std::memcpy(rows[lane].data(), meeting.of<MatrixLoad>(lane).row, 16);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    std::uint32_t* words = meeting.of<MatrixLoad>(lane).words;
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto element = [&](int row, int column) -> std::uint32_t {
        return Transposed ? rows[8 * matrix + column][row] : rows[8 * matrix + row][column];
      };
      words[matrix] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16U;
    }
  }
}

struct Product {
  float* c;
  const std::uint32_t* a;
  std::uint64_t b;
};

template <bool F16>
void multiply(const Meeting& meeting) {
  LeftMatrix a;
  std::array<std::uint32_t, 64> b;
  std::array<float, 128> c;
  const auto index = [](Place place) { return place.row * 8 + place.column; };
#pragma GCC unroll 32
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& own = meeting.of<Product>(lane);
    for (int i = 0; i < 4; ++i) {
      a[place_in_left(lane, i).row][place_in_left(lane, i).column] = own.a[i];
      c[index(place_in_sums(lane, i))] = own.c[i];
    }
    for (int i = 0; i < 2; ++i) {
      b[index(place_in_right(lane, i))] = static_cast<std::uint32_t>(own.b >> (32 * i));
    }
  }
  add_product(F16, a, b.data(), c.data(), 8);
#pragma GCC unroll 32
  for (int lane = 0; lane < kLanes; ++lane) {
    float* sums = meeting.of<Product>(lane).c;
    for (int i = 0; i < 4; ++i) sums[i] = c[index(place_in_sums(lane, i))];
  }
}

}  // namespace

float widen(bool f16, std::uint32_t bits) {
  return f16 ? kF16Values[bits & 0xffffU] : std::bit_cast<float>(bits << 16U);
}

std::uint32_t pack(bool f16, float low, float high) {
  return narrow(f16, low) | narrow(f16, high) << 16U;
}

std::uint32_t multiply_pairs(bool f16, std::uint32_t a, std::uint32_t b) {
  return pack(f16, widen(f16, a) * widen(f16, b), widen(f16, a >> 16U) * widen(f16, b >> 16U));
}

// float32 has more than twice the bits, so rounding twice gives what rounding once would.
std::uint32_t add_bf16_pairs(std::uint32_t a, std::uint32_t b) {
  return pack(false, widen(false, a) + widen(false, b),
              widen(false, a >> 16U) + widen(false, b >> 16U));
}

void sync_warp(Site site) {
  static constexpr Instruction kSync{"sync_warp", [](const Meeting&) {}, false};
  with_warp(kSync, nullptr, site);
}

bool vote_any(bool flag, Site site) {
  static constexpr Instruction kVote{"a vote", vote};
  with_warp(kVote, &flag, site);
  return flag;
}

std::uint64_t shuffle(std::uint64_t value, int lane, Site site) {
  static constexpr Instruction kShuffle{"a shuffle", exchange};
  Shuffle operands{value, lane, 0};
  with_warp(kShuffle, &operands, site);
  return operands.result;
}

void load_matrices(bool transposed, std::uint32_t* words, const void* row, Site site) {
  static constexpr Instruction kPlain{"ldmatrix", load<false>};
  static constexpr Instruction kTurned{"ldmatrix.trans", load<true>};
  offset_in_shared(row, 16, 16, site);
  MatrixLoad operands{words, row};
  with_warp(transposed ? kTurned : kPlain, &operands, site);
}

void multiply_add(bool f16, float* c, const std::uint32_t* a, std::uint64_t b, Site site) {
  static constexpr Instruction kF16{"mma.sync in f16", multiply<true>};
  static constexpr Instruction kBf16{"mma.sync in bf16", multiply<false>};
  Product operands{c, a, b};
  with_warp(f16 ? kF16 : kBf16, &operands, site);
}

}  // namespace emulation
