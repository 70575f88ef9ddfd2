#include "backends/gpu/steps.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "backends/gpu/lists.h"
#include "backends/gpu/page_format.h"
#include "core/refusal.h"

namespace sinkwell::gpu {
namespace {

constexpr Index kSmallestScratch = Index{1} << 20;

Index power_of_two_from(Index count) {
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

}  // namespace

Problem step_problem(const Batch& batch) {
  const CheckedLayer& layer = batch.layer;
  Problem problem = problem_of(batch);
  problem.batch = static_cast<int>(batch.sequences.size());
  problem.keys = keys_of(layer.spec);
  problem.values = values_of(layer.spec);
  problem.outliers = layer.outliers;
  const auto pairs = static_cast<int>(layer.rotation.turns.size());
  problem.rotary = {.pairs = pairs,
                    .first = static_cast<int>(layer.rotation.first),
                    .interleaved = layer.rotation.interleaved,
                    .streaming = pairs > 0 && layer.spec.streaming && layer.spec.sink_tokens > 0,
                    .magnitude = layer.rotation.magnitude};
  return problem;
}

// Scratch grows a little with each segment of a stream, so it takes a quarter more than it must.
std::byte* grow(std::shared_ptr<Block>& scratch, const std::shared_ptr<DeviceAllocator>& allocator,
                Index bytes) {
  if (bytes == 0) return nullptr;
  if (!scratch || std::ssize(scratch->memory()) < bytes) {
    scratch.reset();
    scratch = std::make_shared<Block>(allocator, round_up(bytes + bytes / 4, kSmallestScratch));
  }
  return scratch->memory().data();
}

Steps::Steps(std::shared_ptr<DeviceAllocator> allocator, std::shared_ptr<DeviceAllocator> own,
             ModelLayers layers)
    : allocator_(std::move(allocator)), own_allocator_(std::move(own)), pages_(allocator_) {
  for (const std::optional<Layer>& layer : layers) {
    turns_.push_back(layer ? CheckedLayer(*layer).rotation.turns : std::vector<std::uint64_t>());
  }
}

void Steps::begin_step() {
  if (open_replays_ == 0) pages_.begin_step();
}

StepTables& Steps::tables_for(const Batch& batch) {
  if (tables_ && tables_->step() == batch.step) return *tables_;
  begin_step();
  const Index sequences = std::ssize(batch.sequences);
  Index nodes = 0;
  for (const SequenceView& view : batch.sequences)
    nodes += view.tree == nullptr ? 0 : view.tree->size();
  if (!tables_ || tables_->sequences() < sequences || tables_->nodes() < nodes) {
    tables_ = std::make_unique<StepTables>(
        allocator_, turns_,
        std::max(power_of_two_from(sequences), tables_ ? tables_->sequences() : 8),
        std::max(power_of_two_from(nodes), tables_ ? tables_->nodes() : 64));
  }
  tables_->note_sequences(batch.step, batch.sequences, sequences);
  return *tables_;
}

void Steps::attend(const Batch& batch, Stream stream) {
  queue().require_healthy();
  const Queue::Hold hold(queue());
  if (queue().runtime().is_captured(stream)) {
    refuse<StateError>("attention: the stream is being captured, but the step is not recording. ",
                       "Call the step's record before the capture, and its replay after.");
  }
  if (batch.query.shape[0] == 0 && batch.key.shape[0] == 0) return;
  Problem problem = step_problem(batch);
  const CallSite site(queue().runtime(), queue().device(), stream);
  Parcel parcel;
  const Plan plan(site, problem, add_lists(site, batch, problem, parcel));
  StepTables& tables = tables_for(batch);
  tables.note_pages(batch.layer_index, batch.sequences, pages_);
  tables.point(problem, batch.layer_index);
  std::byte* scratch = grow(scratch_, allocator_, parcel.bytes() + plan.scratch_bytes());
  queue().run(stream, [&] {
    parcel.send_to(scratch, site);
    plan.queue(scratch + parcel.bytes(), stream);
  });
}

void Steps::trim() noexcept {
  const auto lock = queue().lock();
  scratch_.reset();
  tables_.reset();
  if (open_replays_ == 0) pages_.trim();
}

}  // namespace sinkwell::gpu
