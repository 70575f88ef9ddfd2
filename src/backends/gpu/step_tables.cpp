#include "backends/gpu/step_tables.h"

#include <algorithm>
#include <iterator>

namespace sinkwell::gpu {

StepTables::StepTables(const std::shared_ptr<DeviceAllocator>& allocator,
                       std::span<const std::vector<std::uint64_t>> turns, Index sequences,
                       Index nodes)
    : sequences_(sequences),
      nodes_(nodes),
      turns_at_(place(turns)),
      words_(allocator, turns_at_.back()),
      stamps_(turns.size() * static_cast<std::size_t>(sequences)) {
  for (std::size_t layer = 0; layer < turns.size(); ++layer) {
    for (Index i = 0; i < std::ssize(turns[layer]); ++i)
      words_.put(turns_at_[layer] + i, turns[layer][i]);
  }
}

std::vector<Index> StepTables::place(std::span<const std::vector<std::uint64_t>> turns) const {
  std::vector<Index> starts{pages_at(std::ssize(turns), 0)};
  for (const auto& own : turns) starts.push_back(starts.back() + std::ssize(own));
  return starts;
}

void StepTables::note_sequences(std::uint64_t step, std::span<const SequenceView> sequences,
                                Index batch) {
  step_ = 0;
  Index tokens = 0;
  Index nodes = 0;
  for (Index i = 0; i < batch; ++i) {
    const Range places = i < std::ssize(sequences) ? sequences[i].places : Range{};
    Span span{{.first_query = tokens,
               .queries = places.size(),
               .first_new = tokens,
               .added = places.size(),
               .keys = places.end,
               .rotary_base = places.begin},
              places.begin};
    tokens += places.size();
    if (!places.empty()) span.span_end = sequences[i].span_end;
    if (const Tree* tree = places.empty() ? nullptr : sequences[i].tree; tree != nullptr) {
      span.nodes = words_.at<Node>(node_at(nodes));
      span.deepest = std::ranges::max(tree->depths());
      for (Index own = 0; own < tree->size(); ++own) {
        words_.put(node_at(nodes++), Node{static_cast<std::int32_t>(tree->parents()[own]),
                                          static_cast<std::int32_t>(tree->depths()[own])});
      }
    }
    words_.put(span_at(i), span);
  }
  step_ = step;
}

void StepTables::note_pages(Index layer, std::span<const SequenceView> sequences,
                            PageTables& tables) {
  if (generation_ != tables.generation()) std::ranges::fill(stamps_, 0);
  generation_ = tables.generation();
  for (Index i = 0; i < std::ssize(sequences); ++i) {
    const PageView& pages = sequences[i].pages;
    std::uint64_t& stamp = stamps_[layer * sequences_ + i];
    if (stamp == pages.stamp) continue;
    stamp = 0;
    words_.put(pages_at(layer, i), tables.table_of(pages));
    stamp = pages.stamp;
  }
}

void StepTables::point(Problem& problem, Index layer) const {
  problem.spans = words_.at<Span>(span_at(0));
  problem.own_pages = words_.at<OwnPages>(pages_at(layer, 0));
  problem.rotary.turns = words_.at<std::uint64_t>(turns_at_[layer]);
}

}  // namespace sinkwell::gpu
