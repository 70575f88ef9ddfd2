#pragma once

namespace sinkwell::cpu::SINKWELL_ISA {

/// Fetches a line of later tiles for each line that a product reads. A reader lists what to fetch:
/// one address for each kRunBytes of the present tile.
class Lookahead {
 public:
  Lookahead() = default;
  explicit Lookahead(const std::byte* const* runs) : runs_(runs) {}

  [[nodiscard]] bool is_on() const { return runs_ != nullptr; }

  /// Where it stands once `bytes` more of the present tile have been read.
  [[nodiscard]] SINKWELL_INLINE Lookahead after(Index bytes) const {
    Lookahead later = *this;
    later.read_ += static_cast<std::size_t>(bytes);
    return later;
  }

  template <std::size_t Bytes>
  SINKWELL_INLINE void fetch() {
    constexpr int kIntoSecondLevel = 2;
    SINKWELL_UNROLL
    for (std::size_t byte = 0; byte < Bytes; byte += kCacheLine) {
      const std::size_t at = read_ + byte;
      __builtin_prefetch(runs_[at / kRunBytes] + at % kRunBytes, 0, kIntoSecondLevel);
    }
    read_ += Bytes;
  }

 private:
  const std::byte* const* runs_ = nullptr;
  std::size_t read_ = 0;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
