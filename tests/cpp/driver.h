#pragma once

#include <gtest/gtest.h>

#include <array>
#include <limits>
#include <random>
#include <span>
#include <string_view>

#include "backend.h"
#include "token.h"

// Short ways for tests to make tokens and put them through a cache.
namespace sinkwell::test {

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr std::array kFloatStorages{Storage::f32, Storage::f16, Storage::bf16};
inline constexpr std::array kQuantisedStorages{Storage::fp8, Storage::int8, Storage::int4};
inline constexpr std::array kStorages{Storage::f32, Storage::f16,  Storage::bf16,
                                      Storage::fp8, Storage::int8, Storage::int4};

inline bool is_float(Storage storage) { return storage <= Storage::bf16; }

/// Whether the CPU's kernel multiplies bf16 as it is, and does not widen it.
inline bool multiplies_bf16() { return info().isa.ends_with("bf16") || info().isa == "amx"; }

/// Not given if it is empty.
std::optional<std::span<const float>> if_any(const std::vector<float>& values);

/// The documented bound on relative L2 error.
double accuracy(Storage storage);

/// To 6 fraction bits, and no denormal: every float storage type holds that exactly.
void make_exact(std::vector<float>& values);
/// The largest error allowed in one element of such tokens' output. They are stored exactly unless
/// they are rotated, so only rotated keys, and rounded weights, bring the error of 16 bits. A
/// quantised element may be six times the typical error off: such layers are mainly for their bits.
double tolerance(const Layer& layer);

/// Unit-normal.
Tokens random_tokens(const Layer& layer, Index heads, Index count, std::mt19937& random);
/// Every element of queries and keys is `key`, and of values `value`.
Tokens constant_tokens(const Layer& layer, Index count, float key, float value);
/// Zero keys, and values that equal the position: the output is the mean visible position.
Tokens probe_tokens(const Layer& layer, Index first, Index count);

Results attend(Step& step, Index index, std::span<const Token> tokens, const Options& options = {});
void store(Step& step, Index index, std::span<const Token> tokens);
/// `place` gives the memory, the position and the threads.
Results attend(const Ring& ring, const Ring::AttentionArgs& place, const Layer& layer,
               std::span<const Token> tokens, const Options& options = {});

/// Commits `tokens` in steps of `chunk`, giving them to each of the first `layers` layers. Returns
/// the last layer's results.
Results feed(Cache& cache, Sequence& sequence, std::span<const Token> tokens, Index chunk = 1 << 20,
             const Options& options = {}, Index layers = 1);

/// `feed` into a new cache of this one layer.
Results run(const Layer& layer, const Tokens& tokens, Index chunk = 1 << 20,
            const Options& options = {});

bool same_bits(std::span<const Result<float>> a, std::span<const Result<float>> b);

/// Whether `call` throws a `Refusal` whose message holds `words`.
template <class Refusal, class Call>
testing::AssertionResult refuses(std::string_view words, const Call& call) {
  try {
    static_cast<void>(call());
  } catch (const Refusal& error) {
    if (std::string_view(error.what()).find(words) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace sinkwell::test
