// One layer of a step, on a cache's own pages.
#include <algorithm>
#include <iterator>
#include <vector>

#include "backends/cuda/calls.h"
#include "backends/cuda/device_store.h"
#include "backends/cuda/kernels.h"
#include "backends/cuda/plan.h"
#include "core/refusal.h"

namespace sinkwell::cuda {
namespace {

constexpr Index kWord = sizeof(std::uint64_t);

/// What the kernels must know of a step, as it will lie in device memory: the spans, RoPE's
/// frequencies, the page table and the trees' nodes. Its parts start at whole words.
class Tables {
 public:
  Tables(const CheckedLayer& layer, std::span<const SequenceView> sequences)
      : layer_(layer),
        sequences_(sequences),
        turns_(std::ssize(sequences) * Index{sizeof(Span)}),
        pages_(turns_ + std::ssize(layer.rotation.turns) * kWord),
        nodes_(pages_) {
    Index nodes = 0;
    for (const SequenceView& sequence : sequences) {
      nodes_ += std::ssize(sequence.pages.ids) * kWord;
      if (sequence.tree != nullptr) nodes += sequence.tree->size();
    }
    bytes_ = round_up(nodes_ + nodes * Index{sizeof(Node)}, 2 * kWord);
  }

  [[nodiscard]] Index bytes() const { return bytes_; }

  /// Writes the tables into `image`, and points the problem to where they will be.
  void write(std::byte* image, const std::byte* device, Problem& problem) const {
    problem.spans = reinterpret_cast<const Span*>(device);
    problem.rotary.turns = reinterpret_cast<const std::uint64_t*>(device + turns_);
    problem.table = {.data = device + pages_, .is_int64 = true, .strides = {0, 1}};
    put(image + turns_, std::span(layer_.rotation.turns));
    Index column = 0;
    Index node_at = nodes_;
    for (const SequenceView& sequence : sequences_) {
      Span span = span_of(sequence, column);
      for (const PageId page : sequence.pages.ids) {
        put(image + pages_ + column++ * kWord,
            std::span(sequence.pages.addresses + index_of(page), 1));
      }
      if (const Tree* tree = sequence.tree; tree != nullptr) {
        span.nodes = reinterpret_cast<const Node*>(device + node_at);
        span.deepest = std::ranges::max(tree->depths());
        for (Index i = 0; i < tree->size(); ++i, node_at += sizeof(Node)) {
          const Node node{static_cast<std::int16_t>(tree->parents()[i]),
                          static_cast<std::int16_t>(tree->depths()[i])};
          put(image + node_at, std::span(&node, 1));
        }
      }
      put(image + (&sequence - sequences_.data()) * sizeof(Span), std::span(&span, 1));
    }
  }

 private:
  template <class Item>
  static void put(std::byte* to, std::span<Item> items) {
    std::ranges::copy(std::as_bytes(items), to);
  }

  [[nodiscard]] Span span_of(const SequenceView& sequence, Index column) const {
    const Index tokens = sequence.places.size();
    const PageView& pages = sequence.pages;
    const Index shift =
        (pages.sink_pages - pages.recycled) * kPageTokens - layer_.rule.sink_tokens();
    return {{.first_query = sequence.first_token,
             .queries = tokens,
             .first_new = sequence.first_token,
             .added = tokens,
             .keys = sequence.places.end,
             .shift = shift,
             .rotary_base = sequence.places.begin},
            column};
  }

  const CheckedLayer& layer_;
  std::span<const SequenceView> sequences_;
  /// Where each part starts, in bytes.
  Index turns_;
  Index pages_;
  Index nodes_;
  Index bytes_ = 0;
};

void describe(const CheckedLayer& layer, std::span<const SequenceView> sequences,
              Problem& problem) {
  const PageFormat format = checked_format(layer.spec);
  problem.batch = static_cast<int>(sequences.size());
  problem.stored = format.dtype;
  problem.keys = format.keys();
  problem.values = format.values();
  problem.page_size = kPageTokens;
  problem.rotary = {.pairs = static_cast<int>(layer.rotation.turns.size()),
                    .interleaved = layer.rotation.interleaved,
                    .magnitude = layer.rotation.magnitude};
  for (const SequenceView& sequence : sequences) {
    if (sequence.places.empty()) continue;
    problem.most_queries = std::max(problem.most_queries, sequence.places.size());
    problem.most_segments =
        std::max(problem.most_segments, VisibleSegments(layer.rule, sequence.places).size());
  }
}

void refuse_capture(int device, Stream stream) {
  const OnDevice current(device);
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  require(cudaStreamIsCapturing(stream, &status), "asking after the stream");
  if (status == cudaStreamCaptureStatusNone) return;
  refuse<StateError>(
      "attention: the stream is being captured, but a Cache's steps cannot be ",
      "replayed from a CUDA graph. Capture sinkwell.flash_attn's functions instead.");
}

}  // namespace

void attend_step(const Batch& batch, Problem problem, const Launch& launch) {
  PageQueue& queue = static_cast<const DeviceStore*>(batch.pool)->queue();
  const auto on = static_cast<Stream>(launch.stream);
  queue.require_healthy();
  refuse_capture(queue.device(), on);
  if (problem.query.shape[0] == 0) return;
  describe(batch.layer, batch.sequences, problem);
  const Plan plan(problem, queue.device());
  const Tables tables(batch.layer, batch.sequences);
  thread_local std::vector<std::uint64_t> image;  // kept, so that a steady step allocates nothing
  image.resize(static_cast<std::size_t>(tables.bytes() / kWord));
  queue.run(on, tables.bytes() + plan.scratch_bytes(), [&](std::byte* scratch) {
    tables.write(reinterpret_cast<std::byte*>(image.data()), scratch, problem);
    upload(image, scratch, on);
    plan.queue(problem, scratch + tables.bytes(), on);
  });
}

}  // namespace sinkwell::cuda
