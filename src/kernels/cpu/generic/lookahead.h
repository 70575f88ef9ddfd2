#pragma once

namespace sinkwell::cpu::SINKWELL_ISA {

/// Fetches later tiles while one is worked on. A reader lists what to fetch, in runs of kRunBytes,
/// and every loop calls `fetch` about as often for its time. So memory is never idle, and is never
/// asked for more than it can give.
class Lookahead {
 public:
  /// Spreads `count` runs over at most `calls` calls. A run may be fetched more than once.
  Lookahead(const std::byte* const* runs, Index count, Index calls)
      : runs_(runs), step_(std::min<std::size_t>(kOne, count * kOne / calls)) {}

  /// One that fetches nothing new.
  [[nodiscard]] Lookahead paused() const { return {runs_, 0, 1}; }

  SINKWELL_INLINE void fetch() {
    constexpr int kIntoSecondLevel = 2;
    const std::byte* run = runs_[at_ / kOne];
    at_ += step_;
    SINKWELL_UNROLL
    for (Index byte = 0; byte < kRunBytes; byte += kCacheLine) {
      __builtin_prefetch(run + byte, 0, kIntoSecondLevel);
    }
  }

 private:
  /// Places in the list are in fixed point.
  static constexpr std::size_t kOne = 1U << 16U;

  const std::byte* const* runs_;
  std::size_t step_;
  std::size_t at_ = 0;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
