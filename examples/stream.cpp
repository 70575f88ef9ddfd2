// Streams 100,000 tokens through a window with sink tokens, in fixed memory.
//
// Keys are zero and each value is its token's position, so the output is the mean position seen.
#include <sinkwell/sinkwell.h>

#include <cstdint>
#include <exception>
#include <iostream>
#include <numeric>
#include <vector>

namespace sw = sinkwell;

int main() try {
  constexpr std::int64_t kChunk = 500;
  const sw::Layer layer{
      .kv_heads = 1, .head_dim = 1, .window = 60, .sink_tokens = 4, .storage = sw::Storage::f32};
  sw::Cache cache({layer}, {.max_forward = kChunk});
  sw::Sequence sequence = cache.new_sequence();

  const std::vector<float> zeros(kChunk);
  std::vector<float> values(kChunk);
  std::vector<float> out(kChunk);
  const auto view = [&](const std::vector<float>& data) {
    return sw::ConstTensor::dense(data.data(), sw::DType::f32, {kChunk, 1, 1});
  };

  while (sequence.length() < 100'000) {
    std::iota(values.begin(), values.end(), static_cast<float>(sequence.length()));
    sw::Step step = cache.step({{sequence, kChunk}});
    sw::attention({.step = step,
                   .layer = 0,
                   .query = view(zeros),
                   .key = view(zeros),
                   .value = view(values),
                   .out = sw::Tensor::dense(out.data(), sw::DType::f32, {kChunk, 1, 1})});
    step.commit();
  }
  std::cout << sequence.length() << " tokens in " << cache.bytes_in_use()
            << " bytes; the last saw a mean position of " << out.back() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
