#include "backends/cpu/read_arrays.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "backends/cpu/table_rotation.h"
#include "core/findings.h"
#include "core/refusal.h"

namespace sinkwell::cpu {
namespace {

/// Refuses at once, where a GPU reports later.
struct Judge {
  const Lengths& given;
  Index index = 0;
  const Extent* extent = nullptr;
  std::unordered_set<Index> started = {};

  [[noreturn]] void report(Flaw flaw, Index value, Index most) const {
    refuse(words_for({flaw, index, value}, most, given, *extent));
  }
  bool follows_an_empty_writer() { return !started.insert(starts_in(given, index)).second; }
};

std::vector<float> floats_of(const Matrix& matrix) {
  if (matrix.data == nullptr) return {};
  const auto [rows, columns] = matrix.shape;
  return widened(
      {matrix.data, matrix.dtype, {rows, columns, 1}, {matrix.strides[0], matrix.strides[1], 1}});
}

/// One sequence's row of [sequences, heads], if there is such a matrix.
Factors checked_row(const char* name, const std::vector<float>& matrix, Index sequence, Index heads,
                    double least = -kLargestOption) {
  if (matrix.empty()) return {};
  const Factors row{&matrix[sequence * heads], 1};
  for (Index head = 0; head < heads; ++head) checked_number(name, row[head], least);
  return row;
}

ConstTensor rows_of(ConstTensor tensor, Index first, Index count) {
  tensor.data = static_cast<const std::byte*>(tensor.data) +
                first * tensor.strides[0] * element_bytes(tensor.dtype);
  tensor.shape[0] = count;
  return tensor;
}

}  // namespace

ReadArrays::ReadArrays(const Batch& given, const Threads& threads)
    : arrays_(*given.arrays), lengths_(arrays_.lengths), batch_(given), caller_(*given.caller) {
  read_extents();
  make_views();
  if (lengths_.paged) copy_page_table();
  read_factors();
  if (caller_.value_query && !q_descale_.empty()) descale_value_queries();
  if (lengths_.rotary_rows >= 0) {
    query_ = rotated_queries(given.query, extents_, arrays_, threads);
    key_ = rotated_keys(given.key, extents_, arrays_, threads);
    batch_.query = ConstTensor::dense(query_.data(), DType::f32, given.query.shape);
  }
  if (lengths_.new_rows > 0) make_store();
  batch_.key = batch_.value = {};
  batch_.sequences = views_;
  batch_.arrays = nullptr;
  batch_.caller = &caller_;
}

void ReadArrays::read_extents() {
  extents_.resize(static_cast<std::size_t>(lengths_.sequences));
  for (Judge judge{lengths_}; judge.index < lengths_.sequences; ++judge.index) {
    judge.extent = &extents_[judge.index];
    ExtentReader(lengths_, judge.index, judge).read(extents_[judge.index]);
  }
}

void ReadArrays::make_views() {
  views_.reserve(extents_.size());
  for (const Extent& own : extents_) {
    check_bounds("the count of a sequence's keys", own.keys, 0, kMaxLength);
    SequenceView& view = views_.emplace_back();
    view.places = {own.keys - own.queries, own.keys};
    view.first_token = own.first_query;
    view.keys = {0, own.keys};
    view.first_key = own.shift + (lengths_.paged ? 0 : own.row * lengths_.page_size);
  }
}

void ReadArrays::copy_page_table() {
  const Index last = std::min<Index>(lengths_.pages - 1, std::numeric_limits<std::int32_t>::max());
  std::vector<Range> held;  // Finding them takes two divisions, so it is done once.
  held.reserve(extents_.size());
  Index size = 0;
  for (const Extent& own : extents_) size += held.emplace_back(own.columns(lengths_.page_size)).end;
  table_.resize(static_cast<std::size_t>(size));
  std::int32_t* row = table_.data();
  for (Index i = 0; i < lengths_.sequences; ++i) {
    const Range columns = held[i];
    for (Index column = columns.begin; column < columns.end; ++column) {
      const Index page = integer_at(lengths_.page_table, extents_[i].row, column);
      if (page < 0 || page > last) {
        refuse("page_table[", extents_[i].row, ", ", column, "] is ", page,
               " and holds keys of sequence ", i, ", but k_cache has pages 0 to ", last, ".");
      }
      row[column] = static_cast<std::int32_t>(page);
    }
    views_[i].page_table = row;
    row += columns.end;
  }
}

void ReadArrays::read_factors() {
  q_descale_ = floats_of(arrays_.q_descale);
  k_descale_ = floats_of(arrays_.k_descale);
  v_descale_ = floats_of(arrays_.v_descale);
  slopes_ = floats_of(arrays_.alibi_slopes);
  // The queries' factor joins the keys'.
  key_scales_ = q_descale_.empty() ? k_descale_ : q_descale_;
  if (!q_descale_.empty() && !k_descale_.empty()) {
    std::ranges::transform(q_descale_, k_descale_, key_scales_.begin(), std::multiplies());
  }
  if (key_scales_.empty() && v_descale_.empty() && slopes_.empty()) return;
  const char* name = q_descale_.empty() ? "k_descale" : "q_descale * k_descale";
  const Index kv_heads = batch_.layer.spec.kv_heads;
  for (Index i = 0; i < lengths_.sequences; ++i) {
    if (extents_[i].queries == 0 || extents_[i].keys == 0) continue;  // Padding's may be junk.
    SequenceView& view = views_[i];
    view.key_scales = checked_row(name, key_scales_, i, kv_heads);
    view.value_scales = checked_row("v_descale", v_descale_, i, kv_heads);
    view.alibi_slopes = checked_row("alibi_slopes", slopes_, i, kv_heads * batch_.group).first;
  }
}

// This factor cannot join the values', which is the output's too.
void ReadArrays::descale_value_queries() {
  const ConstTensor given = caller_.value_query.value_or(ConstTensor{});
  const auto [tokens, heads, dim] = given.shape;
  value_query_ = widened(given);
  for (Index i = 0; i < lengths_.sequences; ++i) {
    const Index first = extents_[i].first_query * heads;
    for (Index row = first; row < first + extents_[i].queries * heads; ++row) {
      const float factor = q_descale_[(i * heads + row % heads) / batch_.group];
      for (float& value : std::span(value_query_).subspan(row * dim, dim)) value *= factor;
    }
  }
  caller_.value_query = ConstTensor::dense(value_query_.data(), DType::f32, given.shape);
}

std::vector<std::int64_t> ReadArrays::checked_slots() const {
  const Index size = lengths_.page_size;
  std::vector<std::int64_t> slots(static_cast<std::size_t>(lengths_.new_rows), -1);
  std::unordered_map<Index, Index> writers;
  for (Index i = 0; i < lengths_.sequences; ++i) {
    const Extent& own = extents_[i];
    if (own.added > 0 && lengths_.cache_batch_idx.data != nullptr &&
        !writers.emplace(own.row, i).second) {
      refuse("cache_batch_idx has sequences ", writers[own.row], " and ", i, " both append to row ",
             own.row, ". Give each its own row.");
    }
    for (Index j = 0; j < own.added; ++j) {
      const Index token = views_[i].first_key + own.keys - own.added + j;
      slots[own.first_new + j] =
          lengths_.paged ? views_[i].page_table[token / size] * size + token % size : token;
    }
  }
  std::vector<std::int64_t> sorted = slots;
  std::ranges::sort(sorted);
  const auto twice = std::adjacent_find(std::ranges::lower_bound(sorted, 0), sorted.end());
  if (twice != sorted.end()) {
    refuse("page_table sends two new tokens to token ", *twice % size, " of page ", *twice / size,
           ". Copy a shared page before appending to it.");
  }
  return slots;
}

void ReadArrays::make_store() {
  slots_ = checked_slots();
  const ConstTensor key = lengths_.rotary_rows < 0
                              ? batch_.key
                              : ConstTensor::dense(key_.data(), DType::f32, batch_.key.shape);
  // Tokens of the pages' own dtype are already in their units.
  const bool descales = batch_.key.dtype != caller_.key_pages.dtype;
  const Index kv_heads = batch_.layer.spec.kv_heads;
  tokens_.reserve(extents_.size());
  for (Index i = 0; i < lengths_.sequences; ++i) {
    const Extent& own = extents_[i];
    if (own.added == 0) continue;
    SlotTokens& tokens = tokens_.emplace_back();
    tokens.key = rows_of(key, own.first_new, own.added);
    tokens.value = rows_of(batch_.value, own.first_new, own.added);
    tokens.slots = {&slots_[own.first_new], true, {own.added}, {1}};
    if (!descales) continue;
    tokens.key_scales = checked_row("k_descale", k_descale_, i, kv_heads, kSmallestScale);
    tokens.value_scales = checked_row("v_descale", v_descale_, i, kv_heads, kSmallestScale);
  }
  store_ = {arrays_.key_pages, arrays_.value_pages, tokens_};
  caller_.store = &store_;
}

}  // namespace sinkwell::cpu
