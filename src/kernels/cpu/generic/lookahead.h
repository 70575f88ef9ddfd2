#pragma once

namespace sinkwell::cpu::SINKWELL_ISA {

/// Fetches a line of later tiles for each line that a product reads. A reader lists what to fetch:
/// one address for each kRunBytes of the present tile.
class Lookahead {
 public:
  Lookahead() = default;
  explicit Lookahead(const std::byte* const* runs) : runs_(runs) {}

  /// Where it stands once `bytes` more of the present tile have been read.
  [[nodiscard]] SINKWELL_INLINE Lookahead after(Index bytes) const {
    return Lookahead(runs_ == nullptr ? nullptr : runs_ + static_cast<std::size_t>(bytes) / kRunBytes);
  }

  /// Fetches the next run.
  SINKWELL_INLINE void fetch() {
    constexpr int kIntoSecondLevel = 2;
    if (runs_ == nullptr) return;
    const std::byte* run = *runs_++;
    SINKWELL_UNROLL
    for (Index byte = 0; byte < kRunBytes; byte += kCacheLine) {
      __builtin_prefetch(run + byte, 0, kIntoSecondLevel);
    }
  }

 private:
  const std::byte* const* runs_ = nullptr;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
