// Random calls on a caller's own memory, against float64 and against each other.
#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "caller_tensor.h"
#include "dice.h"
#include "driver.h"

namespace sinkwell::test {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

/// A sequence and all that decides its output.
struct Case {
  explicit Case(Dice& dice);

  DType dtype;
  Index kv_heads;
  Index heads;
  Index head_dim;
  Index value_dim;
  Index keys;
  Index queries;
  Index offset;
  borrowed::AttentionArgs rule;
  Options options;
  std::vector<float> key_scales;
  std::vector<float> value_scales;
  /// [keys or queries, heads, dim]. Values that every dtype holds exactly.
  std::vector<float> key, value, query, value_query;
  /// [queries, heads, keys], or empty.
  std::vector<float> mask;
  std::vector<float> mask_scales;
};

std::vector<float> quarters(Dice& dice, Index count) {
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return static_cast<float>(dice.between(-7, 7)) / 4; });
  return values;
}

/// Runs of hidden keys, some of them longer than a tile.
std::vector<float> random_mask(Dice& dice, Index count) {
  std::vector<float> mask = quarters(dice, count);
  const Index run = dice.pick({1, 3, 150});
  for (Index i = 0; i < count; i += run) {
    if (dice.one_in(2)) std::fill_n(&mask[i], std::min(run, count - i), kHidden);
  }
  return mask;
}

/// Zeros, as engines make masks: each query sees a run of keys, in which some have a hole.
std::vector<float> banded_mask(Dice& dice, Index queries, Index heads, Index keys) {
  std::vector<float> mask(queries * heads * keys, kHidden);
  const Index begin = dice.between(0, keys / 2);
  const Index end = dice.between(begin, keys);
  for (Index row = 0; row < queries * heads; ++row) {
    float* own = mask.data() + row * keys;
    std::fill(own + begin, own + std::min(keys, end + row / heads), 0.0F);
    if (keys > 0 && dice.one_in(4 * queries * heads)) own[dice.between(0, keys - 1)] = kHidden;
  }
  return mask;
}

Case::Case(Dice& dice)
    : dtype(static_cast<DType>(dice.between(0, 4))),
      kv_heads(dice.between(1, 3)),
      heads(kv_heads * dice.between(1, 3)),
      head_dim(dice.pick({1, 7, 16, 32, 32, 33, 64})),
      value_dim(dice.pick({5, 16, 32, 48, 64})),
      keys(dice.pick({0, 1, 2, 64, 150, 300, 1100})),
      queries(dice.pick({1, 2, 5, 40})),
      offset(dice.one_in(3) ? dice.between(-3, keys + 3) : keys - queries),
      options(random_options(dice, heads)),
      key(quarters(dice, keys * kv_heads * head_dim)),
      value(quarters(dice, keys * kv_heads * value_dim)),
      query(quarters(dice, queries * heads * head_dim)) {
  if (dice.one_in(2)) rule.window = dice.pick({1, 5, 64, 200});
  if (dice.one_in(4)) rule.chunk = dice.pick({1, 7, 100});
  rule.sink_tokens = dice.pick({0, 0, 3, 70});
  rule.ahead = dice.one_in(3) ? std::nullopt : std::optional(dice.pick({0, 0, 2, 100}));
  for (Index head = 0; head < kv_heads; ++head) {
    key_scales.push_back(static_cast<float>(dice.pick({1, 2, 4})) / 2);
    value_scales.push_back(static_cast<float>(dice.pick({1, 2, 4})) / 2);
  }
  if (dice.one_in(4)) value_query = quarters(dice, queries * heads * value_dim);
  if (dice.one_in(3)) return;
  mask = dice.one_in(2) ? random_mask(dice, queries * heads * keys)
                        : banded_mask(dice, queries, heads, keys);
  if (dice.one_in(2)) return;
  for (Index head = 0; head < heads; ++head) mask_scales.push_back(dice.real(0.25, 2));
}

bool sees(const Case& c, Index query, Index head, Index j) {
  const Index p = c.offset + query;
  const bool near = (!c.rule.window || p - j < *c.rule.window) &&
                    (!c.rule.chunk || (p >= 0 && p / *c.rule.chunk == j / *c.rule.chunk));
  return (!c.rule.ahead || j <= p + *c.rule.ahead) && (j < c.rule.sink_tokens || near) &&
         (c.mask.empty() || c.mask[(query * c.heads + head) * c.keys + j] != kHidden);
}

double logit(const Case& c, Index query, Index head, Index j) {
  const Index kv_head = head / (c.heads / c.kv_heads);
  const Index row = query * c.heads + head;
  const auto dot = [&](const std::vector<float>& a, const std::vector<float>& b, Index dim) {
    const auto first = a.begin() + row * dim;
    return std::inner_product(first, first + dim, &b[(j * c.kv_heads + kv_head) * dim], 0.0);
  };
  double x = dot(c.query, c.key, c.head_dim) * c.key_scales[kv_head];
  Index size = c.head_dim;
  if (!c.value_query.empty()) {
    x += dot(c.value_query, c.value, c.value_dim) * c.value_scales[kv_head];
    size += c.value_dim;
  }
  x *= c.options.scale.value_or(1 / std::sqrt(static_cast<double>(size)));
  if (c.options.softcap) x = *c.options.softcap * std::tanh(x / *c.options.softcap);
  if (!c.options.slopes.empty()) {
    x -= c.options.slopes[head] * static_cast<double>(std::abs(c.offset + query - j));
  }
  if (c.mask.empty()) return x;
  return x + c.mask[row * c.keys + j] * (c.mask_scales.empty() ? 1.0 : c.mask_scales[head]);
}

Result<double> expected_row(const Case& c, Index query, Index head) {
  const Index kv_head = head / (c.heads / c.kv_heads);
  double sum = c.options.sinks.empty() ? 0 : std::exp(double{c.options.sinks[head]});
  std::vector<double> out(c.value_dim);
  for (Index j = 0; j < c.keys; ++j) {
    if (!sees(c, query, head, j)) continue;
    const double weight = std::exp(logit(c, query, head, j));
    sum += weight;
    for (Index i = 0; i < c.value_dim; ++i) {
      out[i] += weight * c.value[(j * c.kv_heads + kv_head) * c.value_dim + i];
    }
  }
  for (double& x : out) x *= sum == 0 ? 0 : c.value_scales[kv_head] / sum;
  return {out, {std::log(sum)}};
}

/// The case's keys and values in a random layout, with NaN in every other slot.
class Layout {
 public:
  Layout(const Case& c, Dice& dice)
      : page_size_(dice.pick({1, 3, 16, 256})),
        first_key_(dice.pick({0, 5})),
        table_((first_key_ + c.keys) / page_size_ + 1),
        keys_(random_pages(c, c.head_dim, dice)),
        values_(random_pages(c, c.value_dim, dice)),
        kind_(dice.between(0, 2)),
        planned_(dice.one_in(2) && tested_device() == Device::cpu) {
    std::iota(table_.begin(), table_.end(), 0);
    if (kind_ > 0) std::ranges::shuffle(table_, dice.engine());
    for (Index token = 0; token < first_key_ + c.keys; ++token) {
      slots_.push_back(table_[token / page_size_] * page_size_ + token % page_size_);
    }
    if (kind_ == 2) std::ranges::shuffle(slots_, dice.engine());
    fill(keys_, c.key, c.kv_heads * c.head_dim, c.dtype);
    fill(values_, c.value, c.kv_heads * c.value_dim, c.dtype);
  }

  /// In one call, with the queries cut into entries of `chunk`.
  Result<float> attend(const Case& c, Index chunk) {
    std::vector<borrowed::Entry> entries;
    for (Index first = 0; first < c.queries; first += chunk) {
      entries.push_back(entry(c, first, std::min(chunk, c.queries - first)));
    }
    Result<float> result{std::vector(c.queries * c.heads * c.value_dim, kNan),
                         std::vector(c.queries * c.heads, kNan)};
    borrowed::AttentionArgs args = c.rule;
    args.entries = entries;
    args.query = ConstTensor::dense(c.query.data(), DType::f32, {c.queries, c.heads, c.head_dim});
    args.key_pages = keys_.view();
    args.value_pages = values_.view();
    args.out = Tensor::dense(result.out.data(), DType::f32, {c.queries, c.heads, c.value_dim});
    args.lse = result.lse;
    if (!c.value_query.empty()) {
      args.value_query = ConstTensor::dense(c.value_query.data(), DType::f32, args.out.shape);
    }
    args.scale = c.options.scale;
    args.softcap = c.options.softcap;
    args.sinks = if_any(c.options.sinks);
    attend_borrowed_from_host(args);
    return result;
  }

 private:
  CallerPages random_pages(const Case& c, Index dim, Dice& dice) const {
    std::array order{3, 2, 1, 0};
    std::shuffle(order.begin() + (dice.one_in(4) ? 0 : 1), order.end(), dice.engine());
    return {c.dtype, {std::ssize(table_), page_size_, c.kv_heads, dim}, order, dice.pick({0, 3})};
  }

  void fill(CallerPages& pages, const std::vector<float>& values, Index size, DType dtype) const {
    for (Index i = 0; i < std::ssize(values); ++i) {
      pages.set(slots_[first_key_ + i / size], i % size, encode(dtype, values[i]));
    }
  }

  [[nodiscard]] borrowed::Entry entry(const Case& c, Index first, Index count) {
    borrowed::Entry entry{.queries = count,
                          .keys = c.keys,
                          .first_key = first_key_,
                          .query_offset = c.offset + first,
                          .key_scales = c.key_scales,
                          .value_scales = c.value_scales,
                          .alibi_slopes = if_any(c.options.slopes)};
    if (kind_ == 1) entry.page_table = table_;
    if (kind_ == 2) entry.slots = slots_;
    if (!c.mask.empty()) {
      const auto mask = ConstTensor::dense(&c.mask[first * c.heads * c.keys], DType::f32,
                                           {count, c.heads, c.keys});
      entry.mask_scales = if_any(c.mask_scales);
      if (planned_) {
        entry.mask_plan = &plans_.emplace_back(mask);
      } else {
        entry.mask = mask;
      }
    }
    return entry;
  }

  Index page_size_;
  Index first_key_;
  std::vector<std::int32_t> table_;
  std::vector<Index> slots_;
  CallerPages keys_;
  CallerPages values_;
  /// Pages in a row, a page table, or slots.
  Index kind_;
  bool planned_;
  std::deque<borrowed::MaskPlan> plans_;
};

class RandomBorrowedCall : public testing::TestWithParam<int> {
  void TearDown() override { set_threads(std::nullopt); }
};

TEST_P(RandomBorrowedCall, MatchesFloat64) {
  Dice dice(GetParam());
  const Case c(dice);
  const Result<float> result = Layout(c, dice).attend(c, c.queries);
  const double bound = bound_for_borrowed(c.dtype);
  for (Index row = 0; row < c.queries * c.heads; ++row) {
    const Result<double> expected = expected_row(c, row / c.heads, row % c.heads);
    for (Index i = 0; i < c.value_dim; ++i) {
      ASSERT_NEAR(result.out[row * c.value_dim + i], expected.out[i], bound) << row;
    }
    if (result.lse[row] != expected.lse[0]) {
      ASSERT_NEAR(result.lse[row], expected.lse[0], bound) << row;
    }
  }
}

TEST_P(RandomBorrowedCall, GivesTheSameBitsInAnyLayoutChunksAndThreads) {
  Dice dice(GetParam());
  const Case c(dice);
  set_threads(1);
  const Results first{Layout(c, dice).attend(c, c.queries)};
  set_threads(dice.between(2, 5));
  EXPECT_TRUE(same_bits(first, Results{Layout(c, dice).attend(c, dice.pick({1, 3}))}));
}

TEST_P(RandomBorrowedCall, ANanReachesOnlyTheRowsThatSeeIt) {
  Dice dice(GetParam());
  Case c(dice);
  const Result<float> clean = Layout(c, dice).attend(c, c.queries);
  if (c.keys == 0) return;
  const Index spoilt = std::clamp<Index>(c.offset + dice.between(-5, c.queries), 0, c.keys - 1);
  std::fill_n(&c.value[spoilt * c.kv_heads * c.value_dim], c.kv_heads * c.value_dim, kNan);
  const Result<float> result = Layout(c, dice).attend(c, c.queries);
  for (Index i = 0; i < std::ssize(result.out); ++i) {
    const Index row = i / c.value_dim;
    if (sees(c, row / c.heads, row % c.heads, spoilt)) {
      ASSERT_TRUE(std::isnan(result.out[i])) << row;
    } else {
      ASSERT_EQ(result.out[i], clean.out[i]) << row;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomBorrowedCall, seeds(120));

}  // namespace
}  // namespace sinkwell::test
