#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace sinkwell::bench {

/// What a thread reads at a time: 2 MiB, which is 8 streams of 1,025 turns of 4 cache lines.
/// The odd factor keeps the streams in different cache sets.
inline constexpr std::int64_t kChunkWords = std::int64_t{8} * 1025 * 4 * 8;

/// One way to read a chunk. Which is fastest depends on the machine.
struct ReadLoop {
  /// The chunk is cut into this many runs, which take turns.
  int streams = 1;
  /// The cache lines that a run reads in its turn.
  int lines = 1;
  /// The prefetch that goes with each line, by x86's name: "T0", "T1", "NTA", or "" for none.
  std::string_view hint;
  /// Prefetches `distance` bytes ahead. Returns the wrapping sum of the words.
  std::uint64_t (*read)(const std::uint64_t* chunk, std::int64_t distance) = nullptr;
};

/// Each uses the widest loads that this processor has.
std::vector<ReadLoop> read_loops();

/// Reads whole chunks. Returns the wrapping sum, which shows that every word was read.
std::uint64_t read_chunks(const ReadLoop& loop, std::span<const std::uint64_t> words,
                          std::int64_t distance, int threads);

}  // namespace sinkwell::bench
