#pragma once

#include <cstdint>

namespace emulation {

/// Where wgmma finds a matrix of 16-bit elements in shared memory. The matrix is made of pieces of
/// 16 bytes, and a swizzle exchanges the pieces of a row according to their address.
class Descriptor {
 public:
  static constexpr std::uint64_t kDefinedBits = 0xc00e'3fff'3fff'3fff;

  explicit constexpr Descriptor(std::uint64_t bits)
      : start_(bytes_in(bits)),
        leading_(bytes_in(bits >> 16U)),
        stride_(bytes_in(bits >> 32U)),
        base_(static_cast<unsigned>(bits >> 49U & 7U)),
        swizzle_bits_(static_cast<unsigned>(4 - (bits >> 62U)) % 4) {}

  /// The address of an element. The depth runs along a piece, or if `transposed` the columns do.
  [[nodiscard]] constexpr unsigned address(bool transposed, unsigned column, unsigned depth) const {
    const unsigned pieces = 1U << swizzle_bits_;
    const unsigned row = transposed ? depth : column;
    const unsigned along = transposed ? column : depth;
    unsigned plain = start_ + row % 8 * 16 * pieces + along % 8 * 2;
    if (swizzle_bits_ == 0) return plain + column / 8 * stride_ + depth / 8 * leading_;
    plain += row / 8 * stride_ + (along / 8 & (pieces - 1)) * 16;
    plain += (along / 8 >> swizzle_bits_) * leading_;
    return plain ^ ((plain / 128 - base_) & (pieces - 1)) * 16;
  }

 private:
  static constexpr unsigned bytes_in(std::uint64_t field) {
    return static_cast<unsigned>(field & 0x3fffU) * 16;
  }

  unsigned start_;
  unsigned leading_;
  unsigned stride_;
  /// The row of 128 bytes, out of 8, at which the swizzle's pattern starts.
  unsigned base_;
  /// 0 for no swizzle, and 1, 2 or 3 for rows of 32, 64 or 128 bytes.
  unsigned swizzle_bits_;
};

}  // namespace emulation
