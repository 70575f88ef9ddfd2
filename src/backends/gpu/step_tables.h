#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/gpu/page_tables.h"

namespace sinkwell::gpu {

/// What the kernels know of a step, at addresses that never change, so that a graph can hold them:
/// its sequences, its trees, where each layer's page tables are, and RoPE's frequencies. Its user
/// has a `Queue::Hold`.
class StepTables {
 public:
  /// `turns` has each layer's frequencies. It has room for so many sequences, and nodes of trees.
  StepTables(const std::shared_ptr<DeviceAllocator>& allocator,
             std::span<const std::vector<std::uint64_t>> turns, Index sequences, Index nodes);

  [[nodiscard]] Index sequences() const { return sequences_; }
  [[nodiscard]] Index nodes() const { return nodes_; }
  /// The number of the step whose sequences it has.
  [[nodiscard]] std::uint64_t step() const { return step_; }

  /// Also fills the places up to `batch` with sequences that bring nothing.
  void note_sequences(std::uint64_t step, std::span<const SequenceView> sequences, Index batch);
  void note_pages(Index layer, std::span<const SequenceView> sequences, PageTables& tables);
  /// For `Problem::refused`.
  void note_refusal(Word word) { words_.put(0, word); }

  void point(Problem& problem, Index layer) const;
  [[nodiscard]] const Word* refusal() const { return words_.at<Word>(0); }

 private:
  /// Where these lie, in words.
  [[nodiscard]] static Index span_at(Index sequence) { return 1 + sequence * kWordsOf<Span>; }
  [[nodiscard]] Index node_at(Index node) const { return span_at(sequences_) + node; }
  [[nodiscard]] Index pages_at(Index layer, Index sequence) const {
    return node_at(nodes_) + (layer * sequences_ + sequence) * kWordsOf<OwnPages>;
  }
  [[nodiscard]] std::vector<Index> place(std::span<const std::vector<std::uint64_t>> turns) const;

  Index sequences_;
  Index nodes_;
  /// For each layer, and then the end.
  std::vector<Index> turns_at_;
  Mirror words_;
  std::uint64_t step_ = 0;
  /// [layers, sequences]: those of the lists that have been noted in this generation of the tables.
  std::vector<std::uint64_t> stamps_;
  std::uint64_t generation_ = 0;
};

}  // namespace sinkwell::gpu
