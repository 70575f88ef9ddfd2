#pragma once

namespace sinkwell::cpu::SINKWELL_ISA {

/// Listed keys that fill the first slots of a tile, in order. A reader puts them together.
class ListedTile {
 public:
  /// Takes up to `most`. Sink tokens never share a tile with others, which see the query elsewhere.
  void fill(ListedKeys& keys, const Rule& rule, Index most) {
    runs_count_ = size_ = 0;
    most = std::min(most, kPageTokens);
    for (Range next = keys.peek(); size_ < most && !next.empty(); next = keys.peek()) {
      if (size_ > 0 && rule.is_sink(next.begin) != rule.is_sink(runs_[0].begin)) break;
      next = keys.take(most - size_);
      size_ += next.size();
      if (runs_count_ > 0 && runs_[runs_count_ - 1].end == next.begin) {
        runs_[runs_count_ - 1].end = next.end;
      } else {
        runs_[runs_count_++] = next;
      }
    }
  }

  [[nodiscard]] Index size() const { return size_; }
  /// Of positions that follow each other.
  [[nodiscard]] std::span<const Range> runs() const { return std::span(runs_).first(runs_count_); }

  void put_positions(std::array<Index, kPageTokens>& positions) const {
    Index slot = 0;
    for (const Range run : runs()) {
      for (Index key = run.begin; key < run.end; ++key) positions[slot++] = key;
    }
  }

 private:
  std::array<Range, kPageTokens> runs_;
  Index runs_count_ = 0;
  Index size_ = 0;
};

/// What a block asks of its reader: a tile for one token and KV head, and the one that comes next.
struct ListedRequest {
  const ListedTile& tile;
  const ListedTile& next;
  Index kv_head;
  Index token;
  /// Whether the block asks for its keys one strip at a time.
  bool by_strips;
  /// As in `TileRequest`.
  Index turns;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
