// Calls on a caller's own pages, with the lengths on the device.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "caller_tensor.h"
#include "dice.h"
#include "driver.h"
#include "on_device.h"

namespace sinkwell::test {
namespace {

using Numbers = std::vector<Index>;

cuda::Integers<1> integers(OnDevice& device, const Numbers& numbers, bool wide = false) {
  const void* data = wide ? static_cast<const void*>(device.copy_of(numbers))
                          : device.copy_of(std::vector<int>(numbers.begin(), numbers.end()));
  return {data, wide, {std::ssize(numbers)}, {1}};
}

Numbers offsets_of(const Numbers& counts) {
  Numbers offsets{0};
  std::partial_sum(counts.begin(), counts.end(), std::back_inserter(offsets));
  return offsets;
}

borrowed::Pages moved(OnDevice& device, CallerPages& pages) {
  borrowed::Pages view = pages.view();
  view.data = device.copy_of(pages.bytes());
  return view;
}

std::vector<std::byte> bytes_of(const OnDevice& device, const borrowed::Pages& view,
                                const CallerPages& like) {
  return device.read(static_cast<const std::byte*>(view.data), std::ssize(like.bytes()));
}

/// A random paged or dense call that appends, given both to the device and, entry by entry, to the
/// CPU's kernels. Every slot that holds no key is NaN, and every unused page id is invalid.
class RandomBatch : public testing::TestWithParam<int> {
 protected:
  RandomBatch() {
    Numbers ids(page_count);
    std::iota(ids.begin(), ids.end(), 0);
    std::shuffle(ids.begin(), ids.end(), dice.engine());
    std::iota(rows.begin(), rows.end(), 0);
    std::shuffle(rows.begin(), rows.end(), dice.engine());
    rows.resize(batch);
    for (const Index row : rows) {
      queries.push_back(dice.between(0, dice.pick({1, 3, 50})));
      added.push_back(dice.one_in(4) ? dice.between(0, 5) : queries.back());
      lengths.push_back(dice.between(dice.one_in(2) ? 0 : room - 100, room - added.back()));
      padding.push_back(dice.one_in(3) ? dice.between(0, lengths.back()) : 0);
      for (Index token = padding.back(); token < lengths.back() + added.back(); ++token) {
        const Index column = row * columns + token / page_size;
        table[column] = static_cast<int>(paged ? ids[column] : row);
        const Index slot = table[column] * page_size + token % page_size;
        if (token >= lengths.back()) slots.push_back(slot);
        for (Index i = 0; token < lengths.back() && i < kv_heads * dim; ++i) {
          keys.set(slot, i, codes[dice.engine()() % 15]);
          values.set(slot, i, codes[dice.engine()() % 15]);
        }
      }
    }
  }

  /// Quarters from -7 to 7, which every type holds.
  std::vector<float> quarters(Index count) {
    std::vector<float> numbers(count);
    for (float& number : numbers) number = static_cast<float>(dice.between(-7, 7)) / 4;
    return numbers;
  }

  [[nodiscard]] std::vector<unsigned> quarter_codes() const {
    std::vector<unsigned> all;
    for (int i = -7; i <= 7; ++i) all.push_back(encode(dtype, static_cast<float>(i) / 4));
    return all;
  }

  std::optional<Index> perhaps(std::initializer_list<Index> choices) {
    return dice.one_in(2) ? std::optional(dice.pick(choices)) : std::nullopt;
  }

  Dice dice{GetParam()};
  DType dtype =
      std::array{DType::f16, DType::bf16, DType::fp8_e4m3, DType::fp8_e5m2}[GetParam() % 4];
  std::vector<unsigned> codes = quarter_codes();
  Index dim = std::array{64, 128, 256}[GetParam() % 3];
  Index kv_heads = dice.between(1, 2);
  Index heads = kv_heads * dice.pick({1, 3, 4});
  Index batch = dice.between(1, 3);
  Index room = dim == 64 ? 1200 : 240;
  bool paged = !dice.one_in(3);
  Index page_size = paged ? dice.pick({1, 3, 16, 240}) : room;
  Index columns = room / page_size;
  Index page_count = (batch + 1) * columns;
  std::array<int, 4> order = dice.one_in(2) ? std::array{3, 2, 1, 0} : std::array{3, 1, 2, 0};
  CallerPages keys{dtype, {page_count, page_size, kv_heads, dim}, order, 16};
  CallerPages values{dtype, {page_count, page_size, kv_heads, dim}, order};
  std::vector<int> table = std::vector<int>(page_count, -5);
  Numbers rows = Numbers(batch + 1);
  Numbers queries, added, lengths, padding, slots;
};

TEST_P(RandomBatch, StoresTheBitsAndGivesTheResultsOfTheCpu) {
  const Numbers first_query = offsets_of(queries);
  const Numbers first_new = offsets_of(added);
  const std::array<Index, 3> shape{first_query.back(), heads, dim};
  const std::array<Index, 3> new_shape{first_new.back(), kv_heads, dim};
  const std::vector<float> query = quarters(shape[0] * heads * dim);
  const std::vector<float> key = quarters(new_shape[0] * kv_heads * dim);
  std::vector<float> value(key.size());  // of any size, to be rounded and to saturate
  for (float& x : value) x = std::ldexp(dice.real(-1, 1), static_cast<int>(dice.between(-20, 1)));
  std::vector<float> scales(batch * kv_heads);
  for (float& x : scales) x = dice.real(0.5, 1.5);
  const Options options = random_options(dice, heads);

  OnDevice device;
  std::vector<float> out(query.size(), kNan);
  std::vector<float> lse(shape[0] * heads, kNan);
  const cuda::Matrix descale =
      cuda::Matrix::dense(device.copy_of(scales), DType::f32, {batch, kv_heads});
  cuda::AttentionArgs args{
      .batch = batch,
      .query = ConstTensor::dense(device.copy_of(query), DType::f32, shape),
      .key_pages = moved(device, keys),
      .value_pages = moved(device, values),
      .out = Tensor::dense(device.copy_of(out), DType::f32, shape),
      .lse = std::span(device.copy_of(lse), lse.size()),
      .key = ConstTensor::dense(device.copy_of(key), DType::f32, new_shape),
      .value = ConstTensor::dense(device.copy_of(value), DType::f32, new_shape),
      .cu_seqlens_q = integers(device, first_query),
      .cu_seqlens_k_new = integers(device, first_new, true),
      .cache_seqlens = integers(device, lengths, dice.one_in(2)),
      .cache_batch_idx = integers(device, rows),
      .cache_leftpad = integers(device, padding),
      .k_descale = descale,
      .v_descale = descale,
      .window = perhaps({1, 33, 150}),
      .chunk = dice.one_in(3) ? perhaps({7, 100}) : std::nullopt,
      .ahead = perhaps({0, 0, 5}),
      .scale = options.scale,
      .softcap = options.softcap,
      .workspace = device.on_gpu().workspace,
      .stream = device.stream(),
      .device = tested_device()};
  if (paged) args.page_table = {{device.copy_of(table), false, {batch + 1, columns}, {columns, 1}}};
  if (!options.sinks.empty()) args.sinks = std::span(device.copy_of(options.sinks), heads);
  if (!options.slopes.empty()) {
    args.alibi_slopes = {{device.copy_of(options.slopes), DType::f32, {batch, heads}, {0, 1}}};
  }
  cuda::attention(args);

  std::vector<borrowed::Entry> entries;
  std::vector<borrowed::NewTokens> tokens;
  for (Index i = 0; i < batch; ++i) {
    const auto own = std::span<const float>(scales).subspan(i * kv_heads, kv_heads);
    entries.push_back({.queries = queries[i],
                       .keys = lengths[i] + added[i] - padding[i],
                       .first_key = padding[i],
                       .page_table = std::span(table).subspan(rows[i] * columns, columns),
                       .key_scales = own,
                       .value_scales = own,
                       .alibi_slopes = if_any(options.slopes)});
    const auto part = [&](const std::vector<float>& all) {
      return ConstTensor::dense(all.data() + first_new[i] * kv_heads * dim, DType::f32,
                                {added[i], kv_heads, dim});
    };
    tokens.push_back(
        {part(key), part(value), std::span(slots).subspan(first_new[i], added[i]), own, own});
  }
  borrowed::attention({.entries = entries,
                       .query = ConstTensor::dense(query.data(), DType::f32, shape),
                       .key_pages = keys.view(),
                       .value_pages = values.view(),
                       .out = Tensor::dense(out.data(), DType::f32, shape),
                       .lse = lse,
                       .store = borrowed::StoreArgs{keys.view(), values.view(), tokens},
                       .window = args.window,
                       .chunk = args.chunk,
                       .ahead = args.ahead,
                       .scale = options.scale,
                       .softcap = options.softcap,
                       .sinks = if_any(options.sinks)});

  EXPECT_TRUE(bytes_of(device, args.key_pages, keys) == keys.bytes());
  EXPECT_TRUE(bytes_of(device, args.value_pages, values) == values.bytes());
  cuda::check();
  // Inputs are exact, so only the weights are rounded: each side's by 2^-9 or 2^-12, on values
  // that span at most 5.25.
  const double tolerance = dtype == DType::f16 ? 1.5e-3 : 1.2e-2;
  const auto found = device.read(static_cast<float*>(args.out.data), std::ssize(out));
  for (std::size_t i = 0; i < out.size(); ++i) ASSERT_NEAR(found[i], out[i], tolerance) << i;
  const auto sums = device.read(args.lse->data(), std::ssize(lse));
  for (std::size_t i = 0; i < lse.size(); ++i) {
    ASSERT_TRUE(sums[i] == lse[i] || std::abs(sums[i] - lse[i]) < tolerance) << sums[i] << lse[i];
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomBatch, testing::Range(0, 24));

/// Two sequences of 3 and 5 tokens in pages of 4, each of which appends two. Keys and queries are
/// 0, held values are 1 and new ones 3.
class SmallBatch : public testing::Test {
 protected:
  SmallBatch() {
    for (int i = 0; i < 16 * 64; ++i) {
      keys.set(i / 64, i % 64, 0);
      values.set(i / 64, i % 64, encode(DType::f16, 1));
    }
    args.key_pages = moved(device, keys);
    args.value_pages = moved(device, values);
  }

  Tensor filled(float value, Index tokens = 4) {
    return Tensor::dense(device.copy_of(std::vector<float>(tokens * 64, value)), DType::f32,
                         {tokens, 1, 64});
  }
  cuda::Integers<1> list(const Numbers& numbers) { return integers(device, numbers, true); }
  cuda::Integers<2> table(const Numbers& ids) { return {list(ids).data, true, {2, 2}, {2, 1}}; }
  cuda::Matrix matrix(const std::vector<float>& numbers, Index width) {
    return cuda::Matrix::dense(device.copy_of(numbers), DType::f32,
                               {std::ssize(numbers) / width, width});
  }

  /// The first channel of each row.
  std::vector<float> outputs() {
    const auto all = device.read(static_cast<float*>(args.out.data), Index{4} * 64);
    return {all[0], all[64], all[128], all[192]};
  }

  testing::AssertionResult wrote_nothing_and_reports(const char* words) {
    if (outputs() != std::vector<float>(4, -1) ||
        bytes_of(device, args.value_pages, values) != values.bytes()) {
      return testing::AssertionFailure() << "something was written";
    }
    return refuses<ArgumentError>(words, cuda::check);
  }

  template <class Change>
  testing::AssertionResult is_caught(const char* words, const Change& change) {
    cuda::AttentionArgs changed = args;
    change(changed);
    cuda::attention(changed);
    return wrote_nothing_and_reports(words);
  }

  template <class Change>
  testing::AssertionResult is_refused(const char* words, const Change& change) {
    cuda::AttentionArgs changed = args;
    change(changed);
    return refuses<Error>(words, [&] { cuda::attention(changed); });
  }

  cuda::StoreArgs store_into(const Numbers& slots) {
    return {.key_pages = args.key_pages,
            .value_pages = args.value_pages,
            .key = filled(0, std::ssize(slots)),
            .value = filled(3, std::ssize(slots)),
            .slots = list(slots),
            .value_scale = 0.5,
            .workspace = args.workspace,
            .stream = args.stream,
            .device = args.device};
  }

  OnDevice device;
  CallerPages keys{DType::f16, {4, 4, 1, 64}};
  CallerPages values{DType::f16, {4, 4, 1, 64}};
  cuda::AttentionArgs args{.batch = 2,
                           .query = filled(0),
                           .out = filled(-1),
                           .key = filled(0),
                           .value = filled(3),
                           .cache_seqlens = list({3, 5}),
                           .page_table = table({2, 0, 1, 3}),
                           .workspace = device.on_gpu().workspace,
                           .stream = device.stream(),
                           .device = tested_device()};
};

using Args = cuda::AttentionArgs;

TEST_F(SmallBatch, ABadNumberOnTheDeviceSuppressesEveryWriteAndIsReportedLater) {
  constexpr Index kHuge = std::numeric_limits<Index>::max();
  const auto given = [&](std::optional<cuda::Integers<1>> Args::* field, const Numbers& numbers) {
    return [=, this](Args& call) { call.*field = list(numbers); };
  };
  const auto pages = [&](const Numbers& ids) {
    return [=, this](Args& call) { call.page_table = table(ids); };
  };
  EXPECT_TRUE(is_caught("cache_seqlens[1] is -3", given(&Args::cache_seqlens, {3, -3})));
  EXPECT_TRUE(is_caught("cache_seqlens[0] is 2147483647", given(&Args::cache_seqlens, {kHuge, 5})));
  EXPECT_TRUE(is_caught("sequence 1 would have 9 tokens", given(&Args::cache_seqlens, {3, 7})));
  EXPECT_TRUE(is_caught("cu_seqlens_q has 5", given(&Args::cu_seqlens_q, {0, 2, 5})));
  EXPECT_TRUE(is_caught("cu_seqlens_q has 1", given(&Args::cu_seqlens_q, {0, 3, 1})));
  EXPECT_TRUE(is_caught("cu_seqlens_k_new has -2", given(&Args::cu_seqlens_k_new, {-2, 1, 2})));
  EXPECT_TRUE(is_caught("seqused_q[0] is 3", given(&Args::seqused_q, {3, 1})));
  EXPECT_TRUE(is_caught("cache_batch_idx[1] is 2", given(&Args::cache_batch_idx, {0, 2})));
  EXPECT_TRUE(is_caught("both append to row 1", given(&Args::cache_batch_idx, {1, 1})));
  EXPECT_TRUE(is_caught("cache_leftpad[0] is 4", given(&Args::cache_leftpad, {4, 0})));
  EXPECT_TRUE(is_caught("sequence 1 has keys in page 4", pages({2, 0, 4, 3})));
  EXPECT_TRUE(is_caught("sequence 0 has keys in page -1", pages({2, -1, 1, 3})));
  EXPECT_TRUE(is_caught("one slot of page 3", [&](Args& call) {
    call.cache_seqlens = list({4, 5});
    call.page_table = table({2, 3, 1, 3});
  }));
  EXPECT_TRUE(is_caught("position 6", [&](Args& call) {
    call.rotary_cos = call.rotary_sin = matrix(std::vector<float>(6), 1);
  }));
  cuda::store(store_into({3, 16}));
  EXPECT_TRUE(wrote_nothing_and_reports("slots[1] is 16"));
  cuda::store(store_into({3, 9, 3, 9}));
  EXPECT_TRUE(wrote_nothing_and_reports("but so is another"));

  cuda::store(store_into({-2}));
  device.wait();
  EXPECT_TRUE(refuses<ArgumentError>("An earlier call", [&] { cuda::attention(args); }));
  cuda::attention(args);
  EXPECT_EQ(outputs(), (std::vector<float>{1.5, 9 / 5.0F, 8 / 6.0F, 11 / 7.0F}));
}

TEST_F(SmallBatch, PaddingStoresNothingAndSeesNothing) {
  args.cache_seqlens = list({3, -1});
  args.page_table = table({2, 0, -1, 99});
  cuda::attention(args);
  EXPECT_EQ(outputs(), (std::vector<float>{1.5, 9 / 5.0F, 0, 0}));
  args.cache_seqlens = list({0, 0});
  args.page_table = table({1, 1, 1, 1});
  cuda::attention(args);
  EXPECT_EQ(outputs(), (std::vector<float>{3, 3, 0, 0}));
  // Slot 12 starts page 3, and takes 3 / 0.5.
  cuda::store(store_into({-1, 12, 12, -1}));
  args.cache_seqlens = list({1, 0});
  args.page_table = table({3, 0, 2, 0});
  cuda::attention(args);
  EXPECT_EQ(outputs(), (std::vector<float>{4.5, 4, 3, 3}));
}

TEST_F(SmallBatch, WhatTheHostCanSeeIsRefusedAtOnce) {
  EXPECT_TRUE(is_refused("needs 2", [&](Args& call) { call.cache_seqlens = list({3}); }));
  EXPECT_TRUE(is_refused("without cache_seqlens", [](Args& call) { call.cache_seqlens.reset(); }));
  EXPECT_TRUE(is_refused("has 1 rows", [](Args& call) { call.page_table->shape[0] = 1; }));
  EXPECT_TRUE(is_refused("k_descale has", [&](Args& call) { call.k_descale = matrix({1}, 1); }));
  if (reads_host_memory()) return;
  const Numbers host{3, 5};
  EXPECT_TRUE(is_refused("cache_seqlens is in the host's memory",
                         [&](Args& call) { call.cache_seqlens->data = host.data(); }));
}

TEST_F(SmallBatch, AGraphReadsTheLengthsOfEachReplay) {
  if (!has_graphs()) GTEST_SKIP() << "This back end has no graphs.";
  const cuda::StoreArgs store = store_into({8});
  const std::function launch = device.capture([&] {
    cuda::store(store);
    cuda::attention(args);
  });
  const auto replay = [&](const Numbers& lengths) {
    device.write(args.cache_seqlens->data, std::as_bytes(std::span(lengths)));
    launch();
    return outputs();
  };
  EXPECT_EQ(outputs(), std::vector<float>(4, -1));
  // The store has put 3 / 0.5 first in sequence 0.
  const std::vector<float> first = replay({1, 0});
  EXPECT_EQ(first, (std::vector<float>{4.5, 4, 3, 3}));
  EXPECT_EQ(replay({7, 0}), first);
  EXPECT_TRUE(refuses<ArgumentError>("sequence 0 would have 9", cuda::check));
  EXPECT_EQ(replay({3, 3}), (std::vector<float>{15 / 4.0F, 18 / 5.0F, 2.5, 13 / 5.0F}));
}

TEST_F(SmallBatch, RaggedKeysAndUnusedQueries) {
  cuda::store(store_into({0, 9}));
  for (borrowed::Pages* pages : {&args.key_pages, &args.value_pages}) pages->shape = {1, 16, 1, 64};
  args.key = args.value = std::nullopt;
  args.page_table.reset();
  args.cache_seqlens.reset();
  args.cu_seqlens_k = list({0, 5, 15});
  args.seqused_q = list({2, 1});
  cuda::attention(args);
  EXPECT_EQ(outputs(), (std::vector<float>{9 / 4.0F, 2, 1.5, -1}));
}

// The tables turn by a quarter at position 7 alone, which takes (1, 0) to (0, 1).
TEST_F(SmallBatch, TablesRotateQueriesAndNewKeys) {
  std::vector<float> unit(std::size_t{4} * 64);
  for (int token = 0; token < 4; ++token) unit[token * std::size_t{64}] = 1;
  args.key = args.query = ConstTensor::dense(device.copy_of(unit), DType::f32, {4, 1, 64});
  args.rotary_cos = matrix({1, 1, 1, 1, 1, 1, 1, 0}, 1);
  args.rotary_sin = matrix({0, 0, 0, 0, 0, 0, 0, 1}, 1);
  args.rotary_seqlens = list({0, 6});
  args.scale = std::numbers::ln2;  // a key that matches weighs 2, and every other 1
  cuda::attention(args);
  EXPECT_EQ(outputs(), (std::vector<float>{9 / 5.0F, 15 / 7.0F, 11 / 7.0F, 14 / 8.0F}));
}

// With one key, the output is its value.
TEST_F(SmallBatch, EveryFp8CodeIsReadExactly) {
  std::vector<std::uint8_t> codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  for (const DType dtype : {DType::fp8_e4m3, DType::fp8_e5m2}) {
    for (const DType half : {DType::f16, DType::bf16}) {
      const auto pages = [&](const std::vector<std::uint8_t>& bytes) {
        return borrowed::Pages::dense(device.copy_of(bytes), dtype, {4, 1, 1, 64});
      };
      cuda::attention({.batch = 4,
                       .query = ConstTensor::dense(args.query.data, half, {4, 1, 64}),
                       .key_pages = pages(std::vector<std::uint8_t>(256)),
                       .value_pages = pages(codes),
                       .out = args.out,
                       .workspace = args.workspace,
                       .stream = args.stream,
                       .device = args.device});
      const auto found = device.read(static_cast<float*>(args.out.data), 256);
      for (unsigned code = 0; code < 256; ++code) {
        const double value = decode(dtype, code);
        ASSERT_TRUE(std::isfinite(value) ? found[code] == value : std::isnan(found[code])) << code;
      }
    }
  }
}

}  // namespace
}  // namespace sinkwell::test
