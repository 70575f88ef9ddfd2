#include "bandwidth.h"

#include <array>
#include <atomic>
#include <cstring>
#include <iterator>

#include "core/parallel.h"

namespace sinkwell::bench {
namespace {

using Word = std::uint64_t;
constexpr Index kLineWords = 8;

template <int Lanes>
struct Vector {
  typedef Word Type __attribute__((vector_size(8 * Lanes)));  // NOLINT: GCC ignores it on `using`
};

// The localities of __builtin_prefetch.
constexpr int kT0 = 3;
constexpr int kT1 = 2;
constexpr int kNta = 0;
constexpr int kNoPrefetch = -1;

// A turn is unrolled, so that each load instruction stays in one stream. The processor's stride
// prefetcher follows instructions.
template <int Lanes, int Streams, int Lines, int Locality>
[[gnu::always_inline]] inline Word read(const Word* chunk, Index distance) {
  using Words = typename Vector<Lanes>::Type;
  constexpr Index kSums = 4;
  constexpr Index kLength = kChunkWords / Streams;
  constexpr Index kTurn = Lines * kLineWords;
  static_assert(kChunkWords % (Streams * kTurn) == 0);
  [[maybe_unused]] const Index ahead = distance / Index{sizeof(Word)};
  std::array<Words, kSums> sums{};
  for (Index at = 0; at < kLength; at += kTurn) {
#pragma GCC unroll 8
    for (Index stream = 0; stream < Streams; ++stream) {
      const Word* turn = chunk + stream * kLength + at;
#pragma GCC unroll 16
      for (Index i = 0; i < kTurn; i += Lanes) {
        if constexpr (Locality != kNoPrefetch) {
          if (i % kLineWords == 0) __builtin_prefetch(turn + i + ahead, 0, Locality);
        }
        Words loaded;
        std::memcpy(&loaded, turn + i, sizeof loaded);
        sums[(stream + i / Lanes) % kSums] += loaded;
      }
    }
  }
  const Words all = sums[0] + sums[1] + sums[2] + sums[3];
  Word total = 0;
  for (int lane = 0; lane < Lanes; ++lane) total += all[lane];
  return total;
}

#ifdef __x86_64__
template <int... Pattern>
[[gnu::target("avx2")]] Word read_avx2(const Word* chunk, Index distance) {
  return read<4, Pattern...>(chunk, distance);
}

template <int... Pattern>
[[gnu::target("avx512f")]] Word read_avx512(const Word* chunk, Index distance) {
  return read<8, Pattern...>(chunk, distance);
}
#endif

template <int... Pattern>
Word read_widest(const Word* chunk, Index distance) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return read_avx512<Pattern...>(chunk, distance);
  if (__builtin_cpu_supports("avx2")) return read_avx2<Pattern...>(chunk, distance);
#endif
  return read<2, Pattern...>(chunk, distance);
}

template <int Lines, int... Streams>
void add_loops(std::vector<ReadLoop>& loops) {
  (loops.push_back({Streams, Lines, "", read_widest<Streams, Lines, kNoPrefetch>}), ...);
  (loops.push_back({Streams, Lines, "T0", read_widest<Streams, Lines, kT0>}), ...);
  (loops.push_back({Streams, Lines, "T1", read_widest<Streams, Lines, kT1>}), ...);
  (loops.push_back({Streams, Lines, "NTA", read_widest<Streams, Lines, kNta>}), ...);
}

}  // namespace

std::vector<ReadLoop> read_loops() {
  std::vector<ReadLoop> loops;
  add_loops<1, 1, 2, 4, 8>(loops);
  add_loops<4, 1, 2, 4, 8>(loops);
  return loops;
}

std::uint64_t read_chunks(const ReadLoop& loop, std::span<const std::uint64_t> words,
                          std::int64_t distance, int threads) {
  std::atomic<Word> total = 0;
  parallel_for(std::ssize(words) / kChunkWords, threads, [&](Index chunk, int /*worker*/) {
    total += loop.read(words.data() + chunk * kChunkWords, distance);
  });
  return total;
}

}  // namespace sinkwell::bench
