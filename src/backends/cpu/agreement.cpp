#include "backends/cpu/agreement.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/aligned_buffer.h"
#include "core/float_mode.h"

namespace sinkwell::cpu {
namespace {

// Two whole pages and a part of one, seen by a whole block of tiles and a part of one.
constexpr Index kTokens = 190;
constexpr Index kQueries = 44;
constexpr Index kDim = 80;
/// Kernels differ by the rounding of queries and weights to 8 bits, which is a few times less.
constexpr double kMostDifference = 0.03;

std::vector<float> noise(std::uint32_t seed) {
  std::vector<float> values(kTokens * kDim);
  for (float& value : values) {
    seed = seed * 1664525U + 1013904223U;
    value = static_cast<float>(seed >> 8U) * 0x1p-22F - 2;
  }
  return values;
}

/// The output of the last `queries` tokens.
std::vector<float> attend(const Kernel& kernel, Storage storage, Index queries) {
  const CheckedLayer layer({.kv_heads = 1, .head_dim = kDim, .storage = storage});
  const std::array inputs{noise(1), noise(2), noise(3)};
  const auto tensor = [](auto& values) {
    return ConstTensor::dense(values.data(), DType::f32, {kTokens, 1, kDim});
  };
  std::vector<float> out(kTokens * kDim);
  const Problem problem{{.layer = layer,
                         .query = tensor(inputs[0]),
                         .key = tensor(inputs[1]),
                         .value = tensor(inputs[2]),
                         .out = Tensor::dense(out.data(), DType::f32, {kTokens, 1, kDim}),
                         .scale = 0.1},
                        PageFormat(layer.spec, kernel.order)};

  std::array<std::byte*, ceil_div(kTokens, kPageTokens)> pages{};
  const Index stored = std::ssize(pages) * problem.format.bytes;
  const AlignedBuffer memory(stored + Scratch::bytes(problem), kCacheLine);
  std::fill_n(memory.data(), stored, std::byte{0});
  std::array<PageId, pages.size()> ids{};
  const SequenceView sequence{.pages = {ids, pages.data()}, .places = {0, kTokens}};
  for (Index page = 0; page < std::ssize(pages); ++page) {
    ids[page] = static_cast<PageId>(page);
    pages[page] = memory.data() + page * problem.format.bytes;
    const Range places = Range{0, kPageTokens}.shifted(page * kPageTokens);
    kernel.store(problem, sequence, {0, 1}, intersect(places, sequence.places));
  }
  kernel.attend(problem, {&sequence, {0, 1}, {kTokens - queries, kTokens}},
                Scratch(problem, memory.data() + stored));
  return {out.end() - queries * kDim, out.end()};
}

bool is_close(std::span<const float> found, std::span<const float> expected) {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    error += double{found[i] - expected[i]} * (found[i] - expected[i]);
    size += double{expected[i]} * expected[i];
  }
  return error <= kMostDifference * kMostDifference * size;
}

}  // namespace

bool agrees(const Kernel& tried, const Kernel& trusted) {
  const StandardFloatMode mode;
  return std::ranges::all_of(
      std::array{Storage::f16, Storage::bf16, Storage::int8}, [&](Storage own) {
        const std::vector<float> found = attend(tried, own, kQueries);
        return is_close(found, attend(trusted, own, kQueries)) &&
               std::ranges::equal(std::span(found).last(kDim), attend(tried, own, 1));
      });
}

}  // namespace sinkwell::cpu
