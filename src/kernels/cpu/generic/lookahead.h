#pragma once

namespace sinkwell::cpu::SINKWELL_ISA {

/// Fetches a line of later tiles for each line that a product reads.
///
/// A core reads memory faster from two far-apart runs than from one. So the lines alternate between
/// the second half of the next tile and the first half of the tile after that.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const std::byte* next, const std::byte* after_next, Index tile_bytes)
      : one_(next + tile_bytes / 2), other_(after_next) {}

  /// Where it stands once `bytes` of the present tile have been read.
  [[nodiscard]] SINKWELL_INLINE Lookahead after(Index bytes) const {
    Lookahead later = *this;
    later.one_ += bytes / 2;
    later.other_ += bytes / 2;
    return later;
  }

  template <Index Bytes>
  SINKWELL_INLINE void fetch() {
    constexpr int kIntoSecondLevel = 2;
    SINKWELL_UNROLL
    for (Index byte = 0; byte < Bytes; byte += kCacheLine) {
      __builtin_prefetch(one_, 0, kIntoSecondLevel);
      one_ = std::exchange(other_, one_ + std::min(Bytes, kCacheLine));
    }
  }

 private:
  const std::byte* one_ = nullptr;
  const std::byte* other_ = nullptr;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
