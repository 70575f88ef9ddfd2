#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace sinkwell::bench {

/// An AMX tile: 16 rows of 64 bytes.
inline constexpr std::size_t kTileBytes = 1024;

/// Four tiles of factors. A loop over vectors takes its two from the first two rows.
using Factors = std::array<std::byte, 4 * kTileBytes>;
/// Each chain's accumulator, as a row or as a tile: float32 lanes, or int32 for int8 factors.
using Sums = std::array<std::byte, 4 * kTileBytes>;

/// A loop of nothing but one multiply-add, in enough independent chains to cover its latency.
struct Peak {
  std::string_view name;
  /// The type of the factors: "f32", "bf16" or "int8".
  std::string_view factors;
  /// Two for each product in one round.
  std::int64_t operations = 0;
  /// `rounds` is at least 1.
  void (*loop)(const Factors& factors, std::int64_t rounds, Sums& sums) = nullptr;
  /// It multiplies tiles and not vectors.
  bool on_tiles = false;
};

/// Those that this processor can run.
std::vector<Peak> available_peaks();

}  // namespace sinkwell::bench
