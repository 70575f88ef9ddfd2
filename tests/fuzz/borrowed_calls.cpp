// Calls on a caller's own memory, with lengths and tables that are mostly right. Every buffer has
// its exact size, so that ASan sees a step beyond it. A refused call must write nothing. Keys are
// zero, so an accepted one must give the mean of the values that each query sees.
#include <algorithm>
#include <cmath>
#include <iterator>
#include <list>

#include "caller_choices.h"
#include "caller_pool.h"
#include "targets.h"

namespace sinkwell::test {
namespace {

constexpr float kUnwritten = -77;

/// What an entry points to.
struct Tables {
  std::vector<std::int32_t> pages;
  std::vector<Index> slots;
  std::vector<std::uint8_t> mask;
  ConstTensor mask_view;
  std::optional<borrowed::MaskPlan> plan;
};

class Call {
 public:
  explicit Call(Dice& dice)
      : dice_(dice),
        outer_{dice.pick({1, 0, 2, 9}), dice.pick({16, 0, 1, 5, 64, 130}), dice.between(1, 2)},
        keys_(dice, outer_, true),
        values_(dice, outer_, false),
        rows_(dice.pick({3, 0, 1, 40})),
        heads_(outer_[2] * dice.pick({1, 2, 5})),
        query_(rows_ * heads_ * keys_.channels(), 1),
        out_(rows_ * heads_ * values_.channels(), kUnwritten),
        lse_(rows_ * heads_, kUnwritten) {
    const bool selects = dice.one_in(3);
    // A mask is refused beside a selection.
    for (Index left = dice.between(0, 3); left > 0; --left) add_entry(selects ? 32 : 3);
    args_ = {
        .entries = entries_,
        .query = ConstTensor::dense(query_.data(), DType::f32, {rows_, heads_, keys_.channels()}),
        .key_pages = keys_.view(),
        .value_pages = values_.view(),
        .out = Tensor::dense(out_.data(), DType::f32, {rows_, heads_, values_.channels()}),
        .lse = lse_,
        .window = maybe(dice, 1, 200),
        .sink_tokens = maybe(dice, 0, 70).value_or(0),
        .chunk = maybe(dice, 1, 200),
        .ahead = dice.one_in(2) ? 0 : maybe(dice, 0, 70),
        .threads = in_turn(dice)};
    if (selects) add_selection();
    if (dice.one_in(3)) add_store();
  }

  void make() {
    const std::array before{keys_.bytes(), values_.bytes()};
    try {
      borrowed::attention(args_);
    } catch (const ArgumentError&) {
      require(before == std::array{keys_.bytes(), values_.bytes()}, "a refused call stored");
      require(std::ranges::count(out_, kUnwritten) == std::ssize(out_), "a refused call wrote");
      return;
    }
    for (const Index slot : new_slots_) {
      require(slot == -1 || values_.at(slot) == 8, "a token was not stored");
    }
    Index row = 0;
    Index written = 0;
    for (auto tables = tables_.begin(); const borrowed::Entry& entry : entries_) {
      row = entry.first_query.value_or(row);
      for (Index query = 0; query < entry.queries; ++query) check_row(entry, *tables, query, row++);
      written += entry.queries;
      ++tables;
    }
    require(std::ranges::count(lse_, kUnwritten) == (rows_ - written) * heads_,
            "a row of no entry was written");
  }

 private:
  /// A run that wraps at `size`, with a few of its numbers replaced.
  template <class Number>
  std::vector<Number> table(Index count, Index size, Index stride = 1) {
    std::vector<Number> numbers(count);
    for (Index at = dice_.between(0, size); Number& own : numbers) {
      own = static_cast<Number>(at % std::max<Index>(size, 1));
      at += stride;
    }
    for (Index left = count == 0 ? 0 : dice_.between(0, 3); left > 0; --left) {
      const Index at = dice_.between(0, count - 1);
      numbers[at] = static_cast<Number>(number(dice_, 0, size - 1));
    }
    return numbers;
  }

  void add_entry(Index entries_per_mask) {
    Tables& tables = tables_.emplace_back();
    borrowed::Entry& entry = entries_.emplace_back();
    Index room = keys_.slots();
    const Index kind = dice_.between(0, 16);
    if (kind % 2 == 1 || kind == 16) {
      entry.page_table = tables.pages = table<std::int32_t>(dice_.between(0, 12), outer_[0]);
      room = std::ssize(tables.pages) * outer_[1];
    }
    if (kind % 4 == 2 || kind == 16) {
      entry.slots = tables.slots = table<Index>(dice_.between(0, 250), keys_.slots());
      room = std::ssize(tables.slots);
    }
    entry.queries = number(dice_, 0, rows_ / std::ssize(entries_));
    entry.first_key = maybe(dice_, 0, room).value_or(0);
    entry.keys = number(dice_, 0, room - std::clamp<Index>(entry.first_key, 0, room));
    entry.query_offset = maybe(dice_, -70, room + 70);
    if (dice_.one_in(4)) entry.first_query = number(dice_, 0, rows_);
    if (dice_.one_in(entries_per_mask)) add_mask(entry, tables);
  }

  void add_mask(borrowed::Entry& entry, Tables& tables) {
    std::array<Index, 3> shape{entry.queries, heads_, entry.keys};
    for (Index& size : shape) {
      size = std::clamp<Index>(size, 0, 1600);
      if (dice_.one_in(3)) size = dice_.pick({1, 1, 1, size + 1});
    }
    shape[0] = std::min(shape[0], rows_ + 1);
    const Index run = dice_.pick({1, 7, 64, 100});
    tables.mask.resize(shape[0] * shape[1] * shape[2]);
    for (Index i = 0; std::uint8_t& seen : tables.mask) seen = i++ / run % 3 == 1 ? 0 : 1;
    tables.mask_view = ConstTensor::dense(tables.mask.data(), DType::boolean, shape);
    if (dice_.one_in(2)) {
      entry.mask_plan = &tables.plan.emplace(tables.mask_view);
    } else {
      entry.mask = tables.mask_view;
    }
  }

  /// Mostly of blocks that every entry has, and of -1.
  void add_selection() {
    args_.select_block = dice_.one_in(2) ? dice_.pick({1, 16, 64}) : number(dice_, 1, 70);
    Index keys = 1600;
    for (const borrowed::Entry& entry : entries_) keys = std::clamp<Index>(entry.keys, 0, keys);
    const Index blocks = keys == 0 ? 0 : (keys - 1) / std::max<Index>(args_.select_block, 1) + 1;
    std::array shape{rows_, dice_.pick({1, outer_[2]}), dice_.pick({3, 0, 1, 20, 150})};
    if (dice_.one_in(32)) ++shape[dice_.between(0, 1)];
    ids_ = table<Index>(shape[0] * shape[1] * shape[2], blocks + 1, dice_.pick({1, 0, 2, 7}));
    std::ranges::replace(ids_, blocks, -1);
    args_.select = {ids_.data(), true, shape, {shape[1] * shape[2], shape[2], 1}};
    if (dice_.one_in(2)) return;
    narrow_ids_.assign(ids_.begin(), ids_.end());
    std::ranges::copy(narrow_ids_, ids_.begin());
    args_.select->data = narrow_ids_.data();
    args_.select->is_int64 = false;
  }

  void add_store() {
    new_slots_ =
        table<Index>(dice_.between(0, std::min<Index>(80, keys_.slots() + 1)), keys_.slots());
    const Index count = std::ssize(new_slots_) + (dice_.one_in(32) ? 1 : 0);
    new_keys_.assign(count * outer_[2] * keys_.channels(), 0);
    new_values_.assign(count * outer_[2] * values_.channels(), 8);
    new_tokens_ = {
        ConstTensor::dense(new_keys_.data(), DType::f32, {count, outer_[2], keys_.channels()}),
        ConstTensor::dense(new_values_.data(), DType::f32, {count, outer_[2], values_.channels()}),
        new_slots_};
    args_.store = {keys_.view(), values_.view(), {&new_tokens_, 1}};
  }

  [[nodiscard]] bool sees(Index position, Index key) const {
    if (args_.ahead && key > position + *args_.ahead) return false;
    if (key < args_.sink_tokens) return true;
    return (!args_.window || position - key < *args_.window) &&
           (!args_.chunk || (position >= 0 && position / *args_.chunk == key / *args_.chunk));
  }

  [[nodiscard]] bool is_listed(Index row, Index head, Index key) const {
    if (!args_.select) return true;
    const auto [rows, lists, count] = args_.select->shape;
    const auto list = std::span(ids_).subspan((row * lists + head * lists / heads_) * count, count);
    return std::ranges::find(list, key / args_.select_block) != list.end();
  }

  static bool passes(const Tables& tables, std::array<Index, 3> place) {
    if (tables.mask.empty()) return true;
    Index at = 0;
    for (std::size_t axis = 0; axis < place.size(); ++axis) {
      if (tables.mask_view.shape[axis] > 1) at += place[axis] * tables.mask_view.strides[axis];
    }
    return tables.mask.at(at) != 0;
  }

  void check_row(const borrowed::Entry& entry, const Tables& tables, Index query, Index row) const {
    const Index position = entry.query_offset.value_or(entry.keys - entry.queries) + query;
    const Index head = row % heads_;
    double sum = 0;
    double count = 0;
    for (Index key = 0; key < entry.keys; ++key) {
      if (!sees(position, key) || !passes(tables, {query, head, key})) continue;
      if (!is_listed(row, head, key)) continue;
      Index slot = entry.first_key + key;
      if (entry.slots) slot = tables.slots.at(slot);
      if (entry.page_table) slot = tables.pages.at(slot / outer_[1]) * outer_[1] + slot % outer_[1];
      sum += values_.at(slot);
      ++count;
    }
    const Index at = row * heads_ + head;
    require(std::abs(std::exp(double{lse_.at(at)}) - count) < 0.1, "other keys were seen");
    require(std::abs(out_.at(at * values_.channels()) - sum / std::max(count, 1.0)) < 1e-4,
            "other values were read");
  }

  Dice& dice_;
  /// Pages, their size, and KV heads.
  std::array<Index, 3> outer_;
  Pool keys_;
  Pool values_;
  Index rows_;
  Index heads_;
  std::vector<float> query_;
  std::vector<float> out_;
  std::vector<float> lse_;
  std::list<Tables> tables_;
  std::vector<borrowed::Entry> entries_;
  std::vector<Index> ids_;
  std::vector<std::int32_t> narrow_ids_;
  std::vector<Index> new_slots_;
  std::vector<float> new_keys_;
  std::vector<float> new_values_;
  borrowed::NewTokens new_tokens_;
  borrowed::AttentionArgs args_;
};

}  // namespace

void fuzz_borrowed(std::span<const std::uint8_t> input) {
  Dice dice(input);
  Call(dice).make();
}

}  // namespace sinkwell::test
