// Checks each storage type and an error. Then prints the kernels, whose threads it runs on, and how
// many of those have done work.
#include <sinkwell/sinkwell.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace sw = sinkwell;

namespace {

constexpr std::int64_t kTokens = 2048;
constexpr std::int64_t kDim = 128;
/// The tokens whose outputs are checked.
constexpr std::int64_t kFirstChecked = kTokens - 64;

/// Unit-normal queries, keys and values, and the last outputs in double.
struct Problem {
  Problem() {
    std::mt19937 bits(0);
    std::normal_distribution<float> normal;
    for (auto* rows : {&q, &k, &v}) {
      for (std::int64_t i = 0; i < kTokens * kDim; ++i) rows->push_back(normal(bits));
    }
    for (std::int64_t p = kFirstChecked; p < kTokens; ++p) {
      std::vector<double> sums(kDim);
      double total = 0;
      for (std::int64_t j = 0; j <= p; ++j) {
        const float* query = &q[p * kDim];
        const double score = std::inner_product(query, query + kDim, &k[j * kDim], 0.0);
        const double weight = std::exp(score / std::sqrt(kDim));
        total += weight;
        for (std::int64_t c = 0; c < kDim; ++c) sums[c] += weight * v[j * kDim + c];
      }
      for (const double sum : sums) expected.push_back(sum / total);
    }
  }

  std::vector<float> q, k, v;
  std::vector<double> expected;
};

void prefill(sw::Storage storage, double most_error) {
  static const Problem kProblem;
  sw::Cache cache({sw::Layer{.kv_heads = 1, .head_dim = kDim, .storage = storage}});
  sw::Sequence sequence = cache.new_sequence();
  std::vector<float> out(kTokens * kDim);
  const auto view = [](const std::vector<float>& rows) {
    return sw::ConstTensor::dense(rows.data(), sw::DType::f32, {kTokens, 1, kDim});
  };
  sw::Step step = cache.step({{sequence, kTokens}});
  sw::attention({.step = step,
                 .query = view(kProblem.q),
                 .key = view(kProblem.k),
                 .value = view(kProblem.v),
                 .out = sw::Tensor::dense(out.data(), sw::DType::f32, {kTokens, 1, kDim})});
  step.commit();

  double wrong = 0;
  double whole = 0;
  const float* next = &out[kFirstChecked * kDim];
  for (const double expected : kProblem.expected) {
    wrong += std::pow(*next++ - expected, 2);
    whole += expected * expected;
  }
  const double error = std::sqrt(wrong / whole);
  if (!(error < most_error)) throw std::runtime_error("The error is " + std::to_string(error));
}

bool refusal_is_caught_by_its_class() {
  try {
    sw::validate({});
  } catch (const sw::ArgumentError&) {
    return true;
  }
  return false;
}

/// Those with at least a tenth of the busiest one's time on a processor.
std::int64_t busy_threads() {
  std::vector<std::int64_t> times;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream(thread.path() / "schedstat") >> times.emplace_back();
  }
  const std::int64_t most = std::ranges::max(times);
  return std::ranges::count_if(times, [most](std::int64_t time) { return time > most / 10; });
}

}  // namespace

int main() try {
  // The relative L2 errors of docs/reference/limits.md.
  prefill(sw::Storage::f32, 1e-5);
  prefill(sw::Storage::f16, 1e-3);
  prefill(sw::Storage::bf16, 6e-3);
  prefill(sw::Storage::int8, 2e-2);
  prefill(sw::Storage::fp8, 5e-2);
  prefill(sw::Storage::int4, 0.16);
  if (!refusal_is_caught_by_its_class()) return 1;
  const sw::Info info = sw::info();
  while (std::clock() < info.threads * CLOCKS_PER_SEC / 10) prefill(sw::Storage::f32, 1e-5);
  std::cout << info.threading << ' ' << busy_threads();
  for (const std::string& isa : info.isas) std::cout << ' ' << isa;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
