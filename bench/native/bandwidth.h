#pragma once

#include <cstdint>
#include <span>

namespace sinkwell::bench {

inline constexpr std::int64_t kMostStreams = 8;
inline constexpr std::int64_t kBatchWords = 32;
/// What a thread reads at a time: 2 MiB. The odd factor keeps its streams in different cache sets.
inline constexpr std::int64_t kChunkWords = kMostStreams * 1025 * kBatchWords;

/// Reads whole chunks, each as `streams` interleaved runs (a divisor of kMostStreams), prefetching
/// `ahead` words in each. Returns the wrapping sum, which shows that every word was read.
std::uint64_t read_chunks(std::span<const std::uint64_t> words, std::int64_t streams,
                          std::int64_t ahead, int threads);

}  // namespace sinkwell::bench
