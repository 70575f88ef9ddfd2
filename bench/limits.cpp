// Loops that find one thread's read bandwidth and arithmetic peak. limits.py runs and times them.
// They share no code with the kernels, and each returns a value that depends on all its work.
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace {

template <int Lanes>
struct Vector {
  typedef float Type __attribute__((vector_size(4 * Lanes)));  // NOLINT: GCC ignores it on `using`
};

template <class Floats, std::size_t Count>
[[gnu::always_inline]] inline float total(const std::array<Floats, Count>& vectors) {
  float sum = 0;
  for (const Floats& vector : vectors) {
    for (std::size_t i = 0; i < sizeof(Floats) / sizeof(float); ++i) sum += vector[i];
  }
  return sum;
}

/// Reads every byte once, as `streams` interleaved runs, prefetching `ahead` floats in each.
template <int Lanes>
[[gnu::always_inline]] inline float read(const float* data, std::int64_t count,
                                         std::int64_t streams, std::int64_t ahead) {
  constexpr int kLine = 16;
  constexpr int kBatch = 4 * kLine;
  using Floats = typename Vector<Lanes>::Type;
  std::array<Floats, kBatch / Lanes> sums{};
  const std::int64_t length = count / streams;
  for (std::int64_t at = 0; at + kBatch <= length; at += kBatch) {
    for (std::int64_t stream = 0; stream < streams; ++stream) {
      const float* batch = data + stream * length + at;
#pragma GCC unroll 16
      for (std::int64_t i = 0; i < kBatch; i += Lanes) {
        if (ahead > 0 && i % kLine == 0) __builtin_prefetch(batch + i + ahead);
        Floats loaded;
        std::memcpy(&loaded, batch + i, sizeof loaded);
        sums[i / Lanes] += loaded;
      }
    }
  }
  return total(sums);
}

/// Independent sums: enough to cover the latency of two multiply-add units.
constexpr std::size_t kChains = 14;

/// `rounds` x kChains multiply-adds, of `Lanes` lanes each, on the 16 vectors at `data`.
template <int Lanes>
[[gnu::always_inline]] inline float multiply_add(const float* data, std::int64_t rounds) {
  using Floats = typename Vector<Lanes>::Type;
  std::array<Floats, kChains> sums;
  std::array<Floats, 2> factors;
  std::memcpy(sums.data(), data, sizeof sums);
  std::memcpy(factors.data(), data + kChains * Lanes, sizeof factors);
  for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 16
    for (Floats& sum : sums) sum = sum * factors[0] + factors[1];
  }
  return total(sums);
}

}  // namespace

extern "C" {

std::int64_t chains() { return kChains; }

float read_portable(const float* data, std::int64_t count, std::int64_t streams,
                    std::int64_t ahead) {
  return read<4>(data, count, streams, ahead);
}

float peak_portable(const float* data, std::int64_t rounds) {
  return multiply_add<4>(data, rounds);
}

#ifdef __x86_64__
[[gnu::target("avx2")]] float read_avx2(const float* data, std::int64_t count, std::int64_t streams,
                                        std::int64_t ahead) {
  return read<8>(data, count, streams, ahead);
}

[[gnu::target("avx512f")]] float read_avx512(const float* data, std::int64_t count,
                                             std::int64_t streams, std::int64_t ahead) {
  return read<16>(data, count, streams, ahead);
}

[[gnu::target("avx2,fma")]] float peak_avx2(const float* data, std::int64_t rounds) {
  return multiply_add<8>(data, rounds);
}

[[gnu::target("avx512f")]] float peak_avx512(const float* data, std::int64_t rounds) {
  return multiply_add<16>(data, rounds);
}

[[gnu::target("avx512f,avx512bf16")]] float peak_avx512bf16(const float* data,
                                                            std::int64_t rounds) {
  std::array<Vector<16>::Type, kChains> sums;
  std::memcpy(sums.data(), data, sizeof sums);
  const __m512bh left = _mm512_cvtne2ps_pbh(sums[0], sums[1]);
  const __m512bh right = _mm512_cvtne2ps_pbh(sums[2], sums[3]);
  for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 16
    for (auto& sum : sums) sum = _mm512_dpbf16_ps(sum, left, right);
  }
  return total(sums);
}
#endif
}
