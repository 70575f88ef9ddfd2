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

template <int Lanes>
[[gnu::always_inline]] inline Word read(const Word* chunk, Index streams, Index ahead) {
  using Words = typename Vector<Lanes>::Type;
  constexpr Index kSums = 4;
  std::array<Words, kSums> sums{};
  const Index length = kChunkWords / streams;
  for (Index at = 0; at < length; at += kBatchWords) {
    for (Index stream = 0; stream < streams; ++stream) {
      const Word* batch = chunk + stream * length + at;
#pragma GCC unroll 16
      for (Index i = 0; i < kBatchWords; i += Lanes) {
        if (ahead > 0 && i % kLineWords == 0) __builtin_prefetch(batch + i + ahead);
        Words loaded;
        std::memcpy(&loaded, batch + i, sizeof loaded);
        sums[i / Lanes % kSums] += loaded;
      }
    }
  }
  const Words all = sums[0] + sums[1] + sums[2] + sums[3];
  Word total = 0;
  for (int lane = 0; lane < Lanes; ++lane) total += all[lane];
  return total;
}

#ifdef __x86_64__
[[gnu::target("avx2")]] Word read_avx2(const Word* chunk, Index streams, Index ahead) {
  return read<4>(chunk, streams, ahead);
}

[[gnu::target("avx512f")]] Word read_avx512(const Word* chunk, Index streams, Index ahead) {
  return read<8>(chunk, streams, ahead);
}
#endif

Word read_widest(const Word* chunk, Index streams, Index ahead) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return read_avx512(chunk, streams, ahead);
  if (__builtin_cpu_supports("avx2")) return read_avx2(chunk, streams, ahead);
#endif
  return read<2>(chunk, streams, ahead);
}

}  // namespace

std::uint64_t read_chunks(std::span<const std::uint64_t> words, std::int64_t streams,
                          std::int64_t ahead, int threads) {
  std::atomic<Word> total = 0;
  parallel_for(std::ssize(words) / kChunkWords, threads, [&](Index chunk, int /*worker*/) {
    total += read_widest(words.data() + chunk * kChunkWords, streams, ahead);
  });
  return total;
}

}  // namespace sinkwell::bench
