#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace sinkwell::bench {

inline constexpr std::size_t kWidestVector = 64;
inline constexpr std::size_t kMostChains = 24;

/// Two vectors of factors, each padded to the widest.
using Factors = std::array<std::byte, 2 * kWidestVector>;
/// Each chain's accumulator, one after another: float32 lanes, or int32 for int8 factors.
using Sums = std::array<std::byte, kMostChains * kWidestVector>;

/// A loop of nothing but one multiply-add, in enough independent chains to cover its latency.
struct Peak {
  std::string_view name;
  /// The type of the factors: "f32", "bf16" or "int8".
  std::string_view factors;
  /// Two for each product in one round.
  std::int64_t operations = 0;
  /// `rounds` is at least 1.
  void (*loop)(const Factors& factors, std::int64_t rounds, Sums& sums) = nullptr;
};

/// Those that this processor can run.
std::vector<Peak> available_peaks();

}  // namespace sinkwell::bench
