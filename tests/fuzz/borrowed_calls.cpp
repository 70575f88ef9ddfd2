// Calls on a caller's own memory, with lengths and tables that are mostly right. Every buffer has
// its exact size, so that ASan sees a step beyond it. A refused call must write nothing. Keys are
// zero, so an accepted one must give the mean of the values that each query sees.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>
#include <list>

#include "caller_tensor.h"
#include "dice.h"
#include "driver.h"
#include "targets.h"

namespace sinkwell::test {
namespace {

constexpr float kUnwritten = -77;

/// Mostly from `least` to `most`, and sometimes just outside that, or far.
Index number(Dice& dice, Index least, Index most) {
  if (!dice.one_in(32)) return dice.between(least, std::max(least, most));
  return dice.pick({least - 1, most + 1, most + 64, -64, Index{1} << 31, (Index{1} << 32) + 1,
                    kMaxLength - 1, kMaxLength, -kMaxLength, std::numeric_limits<Index>::min(),
                    std::numeric_limits<Index>::max()});
}

std::optional<Index> maybe(Dice& dice, Index least, Index most) {
  return dice.one_in(3) ? std::optional(number(dice, least, most)) : std::nullopt;
}

Threads in_turn(Dice& dice) {
  return {.count = dice.pick({1, 2, 7}), .pool = [](int workers, const auto& work) {
            for (int worker = 0; worker < workers; ++worker) work(worker);
          }};
}

/// Keys of zero, or values that tell the slots apart, in any type.
class Pool {
 public:
  Pool(Dice& dice, std::array<Index, 3> outer, bool is_zero)
      : dtype_(static_cast<DType>(dice.pick({0, 1, 2, 3, 4, 6, 7}))),
        shape_{outer[0], outer[1], outer[2],
               has_blocks() ? dice.between(1, 2) : dice.pick({1, 3, 16, 17, 32})} {
    if (has_blocks()) {
      blocks_.resize(elements() * (dtype_ == DType::q8_0 ? 34 : 18));
      return;
    }
    std::array<int, 4> order{3, 2, 1, 0};
    for (Index turn = dice.pick({0, 0, 1, 5, 12, 19}); turn > 0; --turn) {
      std::ranges::prev_permutation(order);
    }
    CallerPages& pages = floats_.emplace(dtype_, shape_, order, dice.pick({0, 0, 3}));
    const Index width = shape_[2] * shape_[3];
    for (Index slot = 0; slot < slots(); ++slot) {
      const unsigned bits = encode(dtype_, is_zero ? 0.0F : static_cast<float>(slot % 8));
      for (Index i = 0; i < width; ++i) pages.set(slot, i, bits);
    }
  }

  [[nodiscard]] Index slots() const { return shape_[0] * shape_[1]; }
  [[nodiscard]] Index channels() const { return shape_[3] * (has_blocks() ? kBlockValues : 1); }
  [[nodiscard]] std::vector<std::byte> bytes() const {
    return floats_ ? floats_->bytes() : blocks_;
  }
  [[nodiscard]] double at(Index slot) const {
    return floats_ ? decode(dtype_, floats_->get(slot, 0)) : 0;
  }
  borrowed::Pages view() {
    return floats_ ? floats_->view() : borrowed::Pages::dense(blocks_.data(), dtype_, shape_);
  }

 private:
  [[nodiscard]] bool has_blocks() const { return dtype_ > DType::boolean; }
  [[nodiscard]] Index elements() const { return slots() * shape_[2] * shape_[3]; }

  DType dtype_;
  std::array<Index, 4> shape_;
  std::optional<CallerPages> floats_;
  std::vector<std::byte> blocks_;
};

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
    for (Index left = dice.between(0, 3); left > 0; --left) add_entry();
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
  std::vector<Number> table(Index count, Index size) {
    std::vector<Number> numbers(count);
    for (Index at = dice_.between(0, size); Number& own : numbers) {
      own = static_cast<Number>(at++ % std::max<Index>(size, 1));
    }
    for (Index left = count == 0 ? 0 : dice_.between(0, 3); left > 0; --left) {
      const Index at = dice_.between(0, count - 1);
      numbers[at] = static_cast<Number>(number(dice_, 0, size - 1));
    }
    return numbers;
  }

  void add_entry() {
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
    if (dice_.one_in(3)) add_mask(entry, tables);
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
  std::vector<Index> new_slots_;
  std::vector<float> new_keys_;
  std::vector<float> new_values_;
  borrowed::NewTokens new_tokens_;
  borrowed::AttentionArgs args_;
};

/// A ring's memory is the caller's too, who may give any position, and may have written over it.
void call_ring(Dice& dice) {
  const Layer layer = random_layer(dice);
  std::optional<Ring> ring;
  try {
    ring.emplace(layer, RingOptions{number(dice, 1, 100), maybe(dice, 1, 300)});
  } catch (const ArgumentError&) {
    return;
  }
  if (ring->bytes() > 1 << 22) return;
  std::vector<std::byte> memory(ring->bytes() - (dice.one_in(32) ? 1 : 0));
  for (Index length = 0, left = dice.between(1, 8); left > 0; --left) {
    if (dice.one_in(4)) {
      const Index word = number(dice, 0, 200);
      std::memcpy(&memory[8 * dice.between(0, 3)], &word, sizeof word);
    }
    const Index position = dice.one_in(4) ? number(dice, 0, 200) : length;
    const Tokens tokens = constant_tokens(layer, dice.between(0, 101), 0, 1);
    const std::vector<std::byte> before = memory;
    try {
      attend(*ring, {.memory = memory, .position = position, .threads = in_turn(dice)}, layer,
             tokens);
      length = position + std::ssize(tokens);
    } catch (const Error&) {
      require(memory == before, "a refused call changed a ring");
    }
  }
}

}  // namespace

void fuzz_borrowed(std::span<const std::uint8_t> input) {
  Dice dice(input);
  if (dice.one_in(8)) return call_ring(dice);
  Call(dice).make();
}

}  // namespace sinkwell::test
