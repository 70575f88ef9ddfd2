#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/range.h"
#include "sinkwell/cuda.h"
#include "sinkwell/layer.h"

// flash-attn's index arrays, and what they mean. Whichever device holds them runs this code.
#ifdef __CUDACC__
#define SINKWELL_ON_ANY_DEVICE __host__ __device__ __forceinline__
#else
#define SINKWELL_ON_ANY_DEVICE inline
#endif

namespace sinkwell {

using cuda::Matrix;

template <std::size_t Rank>
SINKWELL_ON_ANY_DEVICE Index integer_at(const Integers<Rank>& integers, Index row,
                                        Index column = 0) {
  const Index index = row * integers.strides[0] + column * integers.strides[Rank - 1];
  return integers.is_int64 ? static_cast<const std::int64_t*>(integers.data)[index]
                           : static_cast<const std::int32_t*>(integers.data)[index];
}

/// Arrays with an element for each sequence, whose shapes have been checked and whose numbers have
/// not. Those that are not given have no data.
struct Lengths {
  Index sequences = 0;
  Integers<1> cu_seqlens_q = {};
  Integers<1> cu_seqlens_k = {};
  Integers<1> cu_seqlens_k_new = {};
  Integers<1> seqused_q = {};
  Integers<1> cache_seqlens = {};
  Integers<1> cache_batch_idx = {};
  Integers<1> cache_leftpad = {};
  Integers<1> rotary_seqlens = {};
  Integers<2> page_table = {};
  /// Whether there is a page table, which may be empty.
  bool paged = false;

  /// The sizes of what the numbers index.
  Index query_rows = 0;
  Index new_rows = 0;
  Index pages = 0;
  Index page_size = 0;
  /// The rows of the rotary tables, or -1 if there are none.
  Index rotary_rows = -1;
  /// Whether each query is rotated at its own position, rather than all at the first's.
  bool queries_advance = true;

  /// The most keys that a sequence can have.
  [[nodiscard]] constexpr Index room() const {
    return page_size * (paged ? page_table.shape[1] : 1);
  }
};

/// One sequence of a call, once its numbers have passed.
struct Extent {
  /// Its rows of `query` and `out`. Neither `first_query` nor `first_new` falls along a batch.
  Index first_query = 0;
  Index queries = 0;
  /// Its rows of `key` and `value`. They are the last of its keys.
  Index first_new = 0;
  Index added = 0;
  Index keys = 0;
  /// The key at j is token j of its pages if it is a sink token, and otherwise token j + shift.
  Index shift = 0;
  /// Its row of the table, or with no table its only page.
  Index row = 0;
  /// Where its first new token stands for RoPE.
  Index rotary_base = 0;

  /// The columns of the table that hold its keys. Hosts fill the rest of a row with anything.
  [[nodiscard]] constexpr Range columns(Index page_size) const {
    return keys == 0 ? Range{} : Range{shift / page_size, (shift + keys - 1) / page_size + 1};
  }
};

enum class Flaw : std::uint8_t {
  none,
  cu_seqlens_q,
  cu_seqlens_k,
  cu_seqlens_k_new,
  seqused_q,
  cache_batch_idx,
  cache_seqlens,
  no_room,
  cache_leftpad,
  page_table,
  rotary_position,
  shared_row,
  shared_slot,
  slot,
  repeated_slot,
  bare_graph,
};

/// A flaw, the sequence or token that has it, and the number that is wrong.
struct Finding {
  Flaw flaw = Flaw::none;
  Index index = 0;
  Index value = 0;
};

/// Reads one sequence's numbers. No number is used as an index before it has passed. `Judge` has:
///
///     void report(Flaw, Index value, Index most);  // may throw
///     bool follows_an_empty_writer();              // an earlier sequence that `starts_in` its
///     page
template <class Judge>
class ExtentReader {
 public:
  SINKWELL_ON_ANY_DEVICE ExtentReader(const Lengths& given, Index index, Judge& judge)
      : given_(given), index_(index), judge_(judge) {}

  SINKWELL_ON_ANY_DEVICE bool read(Extent& extent) const {
    Range queries;
    Range added;
    Range span{0, given_.room()};
    if (!rows(given_.cu_seqlens_q, given_.query_rows, Flaw::cu_seqlens_q, queries) ||
        !rows(given_.cu_seqlens_k_new, given_.new_rows, Flaw::cu_seqlens_k_new, added) ||
        !key_offsets(span)) {
      return false;
    }
    extent = {queries.begin, queries.size(), added.begin, added.size(), 0, 0, index_, 0};
    if (!number(given_.seqused_q, queries.size(), Flaw::seqused_q, extent.queries)) return false;
    if (is_padding(extent)) {
      extent.added = 0;
    } else if (!place_keys(span, extent, extent.rotary_base) ||
               (given_.rotary_rows >= 0 && !number(given_.rotary_seqlens, kMaxLength,
                                                   Flaw::rotary_position, extent.rotary_base))) {
      return false;
    }
    const Index turned = std::max(
        extent.added, given_.queries_advance ? extent.queries : std::min<Index>(extent.queries, 1));
    return given_.rotary_rows < 0 || turned == 0 ||
           within(extent.rotary_base + turned - 1, 0, given_.rotary_rows - 1,
                  Flaw::rotary_position);
  }

  [[nodiscard]] SINKWELL_ON_ANY_DEVICE bool within(Index value, Index least, Index most,
                                                   Flaw flaw) const {
    if (least <= value && value <= most) return true;
    judge_.report(flaw, value, most);
    return false;
  }

 private:
  /// The sequence's rows among `total`: between two offsets, or else an equal share.
  SINKWELL_ON_ANY_DEVICE bool rows(const Integers<1>& offsets, Index total, Flaw flaw,
                                   Range& own) const {
    if (offsets.data == nullptr) {
      // A decode has one row for each or none, and is spared the division.
      const Index each =
          total == given_.sequences ? 1 : (total == 0 ? 0 : total / given_.sequences);
      own = {index_ * each, (index_ + 1) * each};
      return true;
    }
    own = {integer_at(offsets, index_), integer_at(offsets, index_ + 1)};
    return within(own.begin, 0, total, flaw) && within(own.end, own.begin, total, flaw);
  }

  /// The sequence's number, from 0 to `most`. If none is given, `value` stays as it is.
  SINKWELL_ON_ANY_DEVICE bool number(const Integers<1>& numbers, Index most, Flaw flaw,
                                     Index& value) const {
    if (numbers.data == nullptr) return true;
    value = integer_at(numbers, index_);
    return within(value, 0, most, flaw);
  }

  /// Whether the sequence only fills the batch, and so stores nothing and sees nothing.
  [[nodiscard]] SINKWELL_ON_ANY_DEVICE bool is_padding(const Extent& extent) const {
    if (extent.queries == 0 && extent.added == 0) return true;
    if (given_.cache_seqlens.data == nullptr) return false;
    // A host that takes the new tokens from a total of 0 comes to a negative length.
    if (const Index length = integer_at(given_.cache_seqlens, index_); length != 0) {
      return length < 0 && length >= -std::max<Index>(extent.added, 1);
    }
    // Of the empty sequences that append to one place, only the first does.
    return extent.added == 0 || judge_.follows_an_empty_writer();
  }

  /// Narrows `span` to the sequence's offsets, unless a table and lengths say all without them.
  SINKWELL_ON_ANY_DEVICE bool key_offsets(Range& span) const {
    if (given_.cu_seqlens_k.data == nullptr) return true;
    if (given_.paged && given_.cache_seqlens.data != nullptr) return true;
    const Index total = given_.paged ? Index{kMaxLength} : given_.room();
    return rows(given_.cu_seqlens_k, total, Flaw::cu_seqlens_k, span);
  }

  /// Where the sequence's keys lie, and how many it has before the append, left padding included.
  SINKWELL_ON_ANY_DEVICE bool place_keys(Range span, Extent& extent, Index& length) const {
    const Range room = given_.paged ? Range{0, given_.room()} : span;
    if (given_.cu_seqlens_k.data != nullptr && !given_.paged) {
      extent.row = 0;
    } else if (const Index count = given_.paged ? given_.page_table.shape[0] : given_.pages;
               !number(given_.cache_batch_idx, count - 1, Flaw::cache_batch_idx, extent.row)) {
      return false;
    }
    length = span.size();
    Index padding = 0;
    if (!number(given_.cache_seqlens, room.size(), Flaw::cache_seqlens, length) ||
        !within(length + extent.added, 0, room.size(), Flaw::no_room) ||
        !number(given_.cache_leftpad, length, Flaw::cache_leftpad, padding)) {
      return false;
    }
    extent.shift = room.begin + padding;
    extent.keys = length + extent.added - padding;
    return true;
  }

  const Lengths& given_;
  Index index_;
  Judge& judge_;
};

/// The page, or the row of a dense cache, that takes a sequence's first token. -1 if there is none.
SINKWELL_ON_ANY_DEVICE Index starts_in(const Lengths& given, Index sequence) {
  const Integers<1>& rows = given.cache_batch_idx;
  const Integers<2>& table = given.page_table;
  const Index row = rows.data == nullptr ? sequence : integer_at(rows, sequence);
  if (!given.paged) return row;
  return row >= 0 && row < table.shape[0] && table.shape[1] > 0 ? integer_at(table, row) : -1;
}

}  // namespace sinkwell
