#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "caller_tensor.h"
#include "core/range.h"
#include "driver.h"

namespace sinkwell::test {
namespace {

using borrowed::Entry;

/// One head of one channel in 4 pages of 16. Keys are 0 and a value is its slot, so an output is
/// the mean visible slot.
class Probe : public testing::Test {
 protected:
  Probe() { std::iota(values_.begin(), values_.end(), 0.0F); }

  borrowed::AttentionArgs call(Index rows) {
    out_.assign(rows, -1);
    return {.entries = entries_,
            .query = ConstTensor::dense(queries_.data(), DType::f32, {rows, 1, 1}),
            .key_pages = pages(keys_),
            .value_pages = pages(values_),
            .out = Tensor::dense(out_.data(), DType::f32, {rows, 1, 1})};
  }

  std::vector<float> means(const borrowed::AttentionArgs& args) {
    borrowed::attention(args);
    return out_;
  }

  /// Appends a token whose value is 1,000, and expects a refusal that changes nothing.
  void expect_refusal(const Entry& entry, Index slot, std::string_view words) {
    entries_ = {entry};
    const float thousand = 1000;
    const auto token = ConstTensor::dense(&thousand, DType::f32, {1, 1, 1});
    const borrowed::NewTokens tokens{token, token, {&slot, 1}};
    borrowed::AttentionArgs args = call(1);
    args.store = {pages(keys_), pages(values_), {&tokens, 1}};
    EXPECT_TRUE(refuses<ArgumentError>(words, [&] { return means(args); }));
    EXPECT_EQ(std::ranges::max(values_), 63);
    EXPECT_EQ(out_[0], -1);
  }

  static borrowed::Pages pages(std::vector<float>& memory) {
    return borrowed::Pages::dense(memory.data(), DType::f32, {4, 16, 1, 1});
  }

  std::vector<Entry> entries_;
  std::vector<float> queries_ = std::vector<float>(8);
  std::vector<float> keys_ = std::vector<float>(64);
  std::vector<float> values_ = std::vector<float>(64);
  std::vector<float> out_;
};

TEST_F(Probe, RowsThatSeeNothingAreZero) {
  entries_ = {{.queries = 1}, {.queries = 1, .keys = 5}, {.queries = 1}};
  EXPECT_EQ(means(call(3)), (std::vector<float>{0, 2, 0}));
  entries_ = {{.queries = 5, .keys = 2}};
  EXPECT_EQ(means(call(5)), (std::vector<float>{0, 0, 0, 0, 0.5}));
}

TEST_F(Probe, APlanOfAMaskServesManyCallsAndOnlyItsOwnKeys) {
  const std::array<bool, 6> seen{false, true, true, false, false, true};
  const auto mask = ConstTensor::dense(seen.data(), DType::boolean, {1, 1, 6});
  const borrowed::MaskPlan plan(mask);
  for (const Index first : {0, 30}) {
    entries_ = {{.queries = 2, .keys = 6, .first_key = first, .mask_plan = &plan}};
    const std::vector<float> out = means(call(2));
    EXPECT_FLOAT_EQ(out[0], static_cast<float>(first) + 1.5F);
    EXPECT_FLOAT_EQ(out[1], static_cast<float>(first) + 8.0F / 3);
  }
  expect_refusal({.queries = 1, .keys = 7, .mask_plan = &plan}, 0, "made for 6 keys");
  expect_refusal({.queries = 1, .keys = 6, .mask = mask, .mask_plan = &plan}, 0, "Give one");
  const std::array<float, 1> zero{};
  expect_refusal({.queries = 1, .keys = 6, .mask_scales = zero}, 0, "without a mask");
  expect_refusal({.queries = 1, .keys = 6, .mask = mask, .mask_scales = zero}, 0,
                 "mask_scales is 0");
}

TEST_F(Probe, RowsOfNoEntryAreLeftAlone) {
  entries_ = {{.queries = 1, .keys = 3, .first_query = 1, .first_key = 15}};
  EXPECT_EQ(means(call(3)), (std::vector<float>{-1, 16, -1}));
}

TEST_F(Probe, TheWindowLimitsOnlyThePastAndAheadOnlyTheFuture) {
  entries_ = {{.queries = 1, .keys = 10, .query_offset = 2},
              {.queries = 1, .keys = 10, .query_offset = 8}};
  borrowed::AttentionArgs args = call(2);
  args.window = 4;
  args.ahead = std::nullopt;
  EXPECT_EQ(means(args), (std::vector<float>{4.5, 7}));
  args.ahead = 2;
  EXPECT_EQ(means(args), (std::vector<float>{2, 7}));
}

TEST_F(Probe, PagesThatLeftTheWindowNeedNotExist) {
  const std::array table{-1, 3};
  entries_ = {{.queries = 1, .keys = 20, .page_table = table}};
  borrowed::AttentionArgs args = call(1);
  args.window = 4;
  EXPECT_EQ(means(args)[0], 49.5);
  args.window = 5;
  EXPECT_TRUE(refuses<ArgumentError>("entry 0: page_table[0] is -1", [&] { return means(args); }));
}

TEST_F(Probe, OnlyMinusInfinityHidesAKey) {
  const std::array<float, 2> lowest{std::numeric_limits<float>::lowest(),
                                    std::numeric_limits<float>::lowest()};
  const std::array seen{false, true};
  entries_ = {
      {.queries = 1, .keys = 2, .mask = ConstTensor::dense(&lowest, DType::f32, {1, 1, 2})},
      {.queries = 1, .keys = 2, .mask = ConstTensor::dense(&seen, DType::boolean, {1, 1, 2})},
      {.queries = 1, .keys = 9, .mask = ConstTensor::dense(&seen, DType::boolean, {1, 1, 1})}};
  EXPECT_EQ(means(call(3)), (std::vector<float>{0.5, 1, 0}));
}

TEST_F(Probe, BadInputIsRefusedBeforeAnyWrite) {
  const std::array table{2, 0};
  const std::array<Index, 2> slots{3, 64};
  expect_refusal({.queries = 1, .keys = 33, .page_table = table}, 0, "2 pages of 16");
  expect_refusal({.queries = 1, .keys = 2, .first_key = 63}, 0, "end at token 65");
  expect_refusal({.queries = 1, .keys = 2, .slots = slots}, 0, "slots[1] is 64");
  expect_refusal({.queries = 1, .keys = 3, .slots = slots}, 0, "slots has 2");
  expect_refusal({.queries = 2, .keys = 2}, 0, "queries is 2");
  expect_refusal({.queries = 1, .keys = -1}, 0, "keys is -1");
  expect_refusal({.queries = 1, .keys = 1}, 64, "a slot is 64");
  expect_refusal({.queries = 1, .keys = 1}, -2, "a slot is -2");
}

TEST_F(Probe, OutMayNotLieInThePages) {
  borrowed::AttentionArgs args = call(1);
  args.out.data = &values_[5];
  EXPECT_TRUE(refuses<ArgumentError>("out overlaps value_pages", [&] { return means(args); }));
}

TEST_F(Probe, PaddingHasNoSlotOrSharesOneThatTakesItsFirstToken) {
  const std::array<Index, 6> slots{-1, 9, 0, 0, 5, -1};
  const std::array<Index, 6> more{0, 0, 0, 0, 0, 6};
  const std::array<float, 6> numbers{100, 101, 102, 103, 104, 105};
  const auto six = ConstTensor::dense(numbers.data(), DType::f32, {6, 1, 1});
  const std::array<borrowed::NewTokens, 2> tokens{{{six, six, slots}, {six, six, more}}};
  std::vector<float> expected = values_;
  expected[9] = 101;
  expected[0] = 102;
  expected[5] = 104;
  expected[6] = 105;
  borrowed::store({pages(keys_), pages(values_), tokens});
  EXPECT_EQ(values_, expected);
}

TEST_F(Probe, NoTwoSlotsAreWrittenTwiceAndNoneFromThePagesThemselves) {
  const std::array<Index, 4> twice{7, 8, 7, 8};
  const auto four = ConstTensor::dense(queries_.data(), DType::f32, {4, 1, 1});
  borrowed::NewTokens tokens{four, four, twice};
  const auto store = [&] { borrowed::store({pages(keys_), pages(values_), {&tokens, 1}}); };
  EXPECT_TRUE(refuses<ArgumentError>("two tokens go to slot 7", store));
  tokens.value.data = values_.data();
  EXPECT_TRUE(refuses<ArgumentError>("value overlaps value_pages", store));
  EXPECT_EQ(values_[7], 7);
}

/// The last token's output, from pages of 8 tokens that lie in reverse order.
std::vector<float> decode_from_pages(const Layer& layer, DType dtype, const Tokens& tokens) {
  constexpr Index kPageSize = 8;
  const Index count = std::ssize(tokens);
  const Index dim = layer.head_dim;
  std::vector<std::int32_t> table(ceil_div(count, kPageSize));
  std::iota(table.rbegin(), table.rend(), 0);
  CallerPages keys(dtype, {std::ssize(table), kPageSize, layer.kv_heads, dim});
  CallerPages values = keys;
  for (Index i = 0; i < count; ++i) {
    const Index slot = table[i / kPageSize] * kPageSize + i % kPageSize;
    const borrowed::NewTokens token{
        ConstTensor::dense(tokens[i].key.data(), DType::f32, {1, layer.kv_heads, dim}),
        ConstTensor::dense(tokens[i].value.data(), DType::f32, {1, layer.kv_heads, dim}),
        {&slot, 1}};
    borrowed::store({keys.view(), values.view(), {&token, 1}});
  }
  const Entry entry{.queries = 1, .keys = count, .page_table = table};
  std::vector<float> out(tokens.back().query.size());
  const Index heads = std::ssize(out) / dim;
  borrowed::attention(
      {.entries = {&entry, 1},
       .query = ConstTensor::dense(tokens.back().query.data(), DType::f32, {1, heads, dim}),
       .key_pages = keys.view(),
       .value_pages = values.view(),
       .out = Tensor::dense(out.data(), DType::f32, {1, heads, dim}),
       .window = layer.window,
       .sink_tokens = layer.sink_tokens});
  return out;
}

TEST(Borrowed, GivesTheBitsOfTheCache) {
  std::mt19937 random(0);
  const Layer layer{.kv_heads = 2, .head_dim = 32, .window = 1100, .sink_tokens = 3};
  const Tokens tokens = random_tokens(layer, 4, 1300, random);
  EXPECT_EQ(decode_from_pages(layer, DType::bf16, tokens), run(layer, tokens).back().out);
}

// Up to 12 rows of a head meet a caller's tokens in place, in blocks of every shape.
TEST(Borrowed, GivesTheBitsOfTheCacheForAnyGroupOfHeads) {
  std::mt19937 random(0);
  for (const auto& [storage, dtype] : {std::pair{Storage::f32, DType::f32},
                                       {Storage::f16, DType::f16},
                                       {Storage::bf16, DType::bf16}}) {
    for (const Index group : {1, 2, 3, 4, 5, 6, 7, 12, 13}) {
      const Layer layer{.kv_heads = 1 + group % 2, .head_dim = 96, .storage = storage};
      const Tokens tokens = random_tokens(layer, layer.kv_heads * group, 66, random);
      EXPECT_EQ(decode_from_pages(layer, dtype, tokens), run(layer, tokens).back().out)
          << group << " rows in " << kStorageNames[static_cast<std::size_t>(storage)];
    }
  }
}

// A row that sees one key gives that key's value.
TEST(Borrowed, EveryFp8CodeIsAttendedAsItsValue) {
  for (const DType dtype : {DType::fp8_e4m3, DType::fp8_e5m2}) {
    for (const DType of_query : {DType::f32, DType::bf16}) {
      std::array<std::uint8_t, 256> codes{};
      std::iota(codes.begin(), codes.end(), 0);
      const std::array<float, 256> zeros{};
      std::array<float, 256> out{};
      const Entry entry{.queries = 1, .keys = 1};
      borrowed::attention(
          {.entries = {&entry, 1},
           .query = ConstTensor::dense(zeros.data(), of_query, {1, 1, 256}),
           .key_pages = borrowed::ConstPages::dense(zeros.data(), dtype, {1, 1, 1, 256}),
           .value_pages = borrowed::ConstPages::dense(codes.data(), dtype, {1, 1, 1, 256}),
           .out = Tensor::dense(out.data(), DType::f32, {1, 1, 256})});
      for (const std::uint8_t code : codes) {
        const double expected = decode(dtype, code);
        EXPECT_TRUE(out[code] == expected || (std::isnan(out[code]) && std::isnan(expected)))
            << int{code} << " gives " << out[code];
      }
    }
  }
}

unsigned stored_as(DType dtype, float value, float scale = 1) {
  CallerPages keys(dtype, {1, 1, 1, 1});
  CallerPages values(dtype, {1, 1, 1, 1});
  const Index slot = 0;
  const auto source = ConstTensor::dense(&value, DType::f32, {1, 1, 1});
  const borrowed::NewTokens token{source, source, {&slot, 1}, std::span(&scale, 1)};
  borrowed::store({keys.view(), values.view(), {&token, 1}});
  return keys.get(0, 0);
}

TEST(BorrowedStore, Fp8RoundsToNearestEvenAndSaturates) {
  for (const auto& [dtype, largest] :
       {std::pair{DType::fp8_e4m3, 0x7eU}, {DType::fp8_e5m2, 0x7bU}}) {
    for (unsigned code = 0; code < largest; ++code) {
      const auto middle = static_cast<float>((decode(dtype, code) + decode(dtype, code + 1)) / 2);
      EXPECT_EQ(stored_as(dtype, std::nextafter(middle, 0.0F)), code);
      EXPECT_EQ(stored_as(dtype, middle), code + code % 2);
      EXPECT_EQ(stored_as(dtype, -std::nextafter(middle, HUGE_VALF)), 0x80 + code + 1);
    }
    EXPECT_EQ(stored_as(dtype, 1e9), largest);
    EXPECT_TRUE(std::isnan(decode(dtype, stored_as(dtype, kNan))));
    EXPECT_EQ(decode(dtype, stored_as(dtype, 3000, 1000)), 3);
  }
}

TEST(BorrowedStore, EveryFp8CodeIsReadAsItsValue) {
  for (const DType dtype : {DType::fp8_e4m3, DType::fp8_e5m2}) {
    std::array<std::uint8_t, 256> codes{};
    std::iota(codes.begin(), codes.end(), 0);
    CallerPages keys(DType::f32, {1, 1, 1, 256});
    CallerPages values(DType::f32, {1, 1, 1, 256});
    const Index slot = 0;
    const auto source = ConstTensor::dense(codes.data(), dtype, {1, 1, 256});
    const borrowed::NewTokens token{source, source, {&slot, 1}};
    borrowed::store({keys.view(), values.view(), {&token, 1}});
    for (const std::uint8_t code : codes) {
      const double read = decode(DType::f32, keys.get(0, code));
      const double expected = decode(dtype, code);
      EXPECT_TRUE(read == expected || (std::isnan(read) && std::isnan(expected))) << int{code};
    }
  }
}

TEST(BorrowedMerge, WeighsPartsByTheirSumsAndLeavesOutEmptyOnes) {
  const float infinity = HUGE_VALF;
  std::array<float, 3> first{10, kNan, kNan};
  const std::array<float, 3> second{30, 5, kNan};
  std::array first_lse{1000.0F, -infinity, infinity};
  const std::array second_lse{1000 + std::log(3.0F), 2.0F, -infinity};
  const auto out = Tensor::dense(first.data(), DType::f32, {3, 1, 1});
  const std::array<borrowed::Part, 2> parts{
      {{out, first_lse}, {ConstTensor::dense(second.data(), DType::f32, {3, 1, 1}), second_lse}}};
  borrowed::merge({.parts = parts, .out = out, .lse = first_lse});
  EXPECT_NEAR(first[0], 25, 1e-3);
  EXPECT_NEAR(first_lse[0], 1000 + 2 * std::numbers::ln2, 1e-4);
  EXPECT_EQ(first[1], 5);
  EXPECT_EQ(first_lse[1], 2);
  EXPECT_EQ(first[2], 0);
  EXPECT_EQ(first_lse[2], -infinity);
}

TEST(BorrowedThreads, AStoreAndAMergeRunOnTheCallersPool) {
  constexpr Index kTokens = 1024;
  constexpr Index kDim = 1024;
  std::vector<int> teams;
  const auto pool = [&](int workers, const std::function<void(int)>& work) {
    teams.push_back(workers);
    for (int worker = 0; worker < workers; ++worker) work(worker);
  };
  const std::vector<float> ones(kTokens * kDim, 1);
  const auto source = ConstTensor::dense(ones.data(), DType::f32, {kTokens, 1, kDim});
  std::vector<Index> slots(kTokens);
  std::iota(slots.begin(), slots.end(), 0);
  const borrowed::NewTokens tokens{source, source, slots};
  std::vector<float> memory(ones.size());
  const auto pages = borrowed::Pages::dense(memory.data(), DType::f32, {1, kTokens, 1, kDim});
  const auto out = Tensor::dense(memory.data(), DType::f32, {kTokens, 1, kDim});
  const borrowed::Part part{source, std::span(ones).first(kTokens)};
  std::vector<float> values(ones.size());
  borrowed::StoreArgs store{pages, pages, {&tokens, 1}, {3, pool}};
  store.value_pages.data = values.data();

  borrowed::store(store);
  borrowed::merge({.parts = {&part, 1}, .out = out, .threads = {4, pool}});
  borrowed::AttentionArgs call{.query = ConstTensor::dense(nullptr, DType::f32, {0, 1, kDim}),
                               .key_pages = store.key_pages,
                               .value_pages = store.value_pages,
                               .out = Tensor::dense(nullptr, DType::f32, {0, 1, kDim}),
                               .store = store,
                               .threads = {5, pool}};
  borrowed::attention(call);
  store.threads = {};
  call.store = store;
  borrowed::attention(call);
  EXPECT_EQ(teams, (std::vector{3, 4, 3, 5}));
  EXPECT_EQ(memory, ones);
}

}  // namespace
}  // namespace sinkwell::test
