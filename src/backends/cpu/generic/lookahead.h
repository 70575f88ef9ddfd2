#pragma once

namespace sinkwell::cpu::SINKWELL_ISA {

/// Lists `count` runs that follow each other. Returns the next place in the list.
SINKWELL_INLINE const std::byte** list_runs_from(const std::byte* first, Index count,
                                                 const std::byte** runs) {
  for (Index i = 0; i < count; ++i) runs[i] = first + i * kRunBytes;
  return runs + count;
}

/// Brings a cache line into the second level. The address need not be valid.
SINKWELL_INLINE void fetch_line(const void* address) { __builtin_prefetch(address, 0, 2); }

/// From how many places at once a processor reads memory fastest.
enum class Streams : std::uint8_t { one, two };

/// One loop's share of the fetching.
class Fetcher {
 public:
  Fetcher(const std::byte* const* next, Index passes) : next_(next), passes_(passes) {}

  /// `turn` counts the loop's turns, up from 0 or down to 0. The same ones then pass in every loop,
  /// which is easy to predict.
  SINKWELL_INLINE void take_turn(Index turn) {
    if ((turn & passes_) == 0) fetch();
  }

  /// For a loop that has all its turns at once.
  SINKWELL_INLINE void take_turns(Index turns) {
    for (Index turn = 0; turn < turns; turn += passes_ + 1) fetch();
  }

 private:
  SINKWELL_INLINE void fetch() {
    // Past the last run it may be null, to which only an integer may be added.
    const auto run = reinterpret_cast<std::uintptr_t>(*next_++);
    SINKWELL_UNROLL
    for (Index byte = 0; byte < kRunBytes; byte += kCacheLine) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      fetch_line(reinterpret_cast<const void*>(run + byte));
    }
  }

  const std::byte* const* next_;
  /// One less than the turns from one fetch to the next.
  Index passes_;
};

/// Fetches later tiles while one is worked on. A reader lists what to fetch, in runs of kRunBytes,
/// and every loop takes turns at about the same rate: one for each run of a panel that it reads. So
/// memory is never idle, and is never asked for more than it can give.
class Lookahead {
 public:
  /// Spreads `count` runs, at least one, over about so many turns. Where turns are many, as in
  /// prefill, most of them pass. A loop may read up to kMostTurns past the last run.
  Lookahead(const std::byte* const* runs, Index count, Index turns)
      : runs_(runs),
        step_(std::min<std::size_t>(kOne, count * kOne / turns + 1)),
        last_(count - 1) {
    while (passes_ + 1 < kLongestPeriod && 2 * (passes_ + 1) * count <= turns)
      passes_ += passes_ + 1;
  }

  /// One that fetches nothing new.
  [[nodiscard]] Lookahead paused() const {
    Lookahead same = *this;
    same.step_ = 0;
    return same;
  }

  /// For a loop of so many turns, at most kMostTurns.
  SINKWELL_INLINE Fetcher share(Index turns) {
    const std::size_t first = std::min(at_ / kOne, last_);
    at_ += turns * step_;
    return {runs_ + first, passes_};
  }

 private:
  /// Places in the list are in fixed point.
  static constexpr std::size_t kOne = 1U << 16U;
  static constexpr Index kLongestPeriod = 32;

  const std::byte* const* runs_;
  std::size_t step_;
  std::size_t last_;
  std::size_t at_ = 0;
  Index passes_ = 0;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
