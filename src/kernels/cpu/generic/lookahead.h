#pragma once

namespace sinkwell::cpu::SINKWELL_ISA {

/// Fetches a line of later tiles for each line that a product reads.
///
/// A core reads memory faster from two far-apart runs than from one. So the lines alternate between
/// the second half of the next tile and the first half of the tile after that.
class Lookahead {
 public:
  Lookahead(const std::byte* next, const std::byte* after_next, Index tile_bytes)
      : runs_{next + tile_bytes / 2, after_next} {}

  /// `progress` is how many bytes of the present tile have been read.
  SINKWELL_INLINE void fetch(std::size_t progress) const {
    constexpr int kIntoSecondLevel = 2;
    __builtin_prefetch(runs_[progress / kCacheLine % 2] + progress / 2, 0, kIntoSecondLevel);
  }

 private:
  std::array<const std::byte*, 2> runs_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
