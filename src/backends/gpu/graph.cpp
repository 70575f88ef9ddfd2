// Steps that are captured once, and replayed at any lengths.
#include <algorithm>

#include "backends/gpu/lists.h"
#include "backends/gpu/report.h"
#include "backends/gpu/steps.h"
#include "core/refusal.h"

namespace sinkwell::gpu {
namespace {

/// States are kept for a million keys at most, and shared by as many blocks as 32 thousand need.
/// Longer sequences give the same bits from the same graph.
constexpr Index kMostSegments = 1024;
constexpr Index kMostParts = 32;

/// Outside a replay, the tables describe pages that may since have gone to another sequence.
constexpr Word kClosed = Report::of({Flaw::bare_graph}).word;

Outlook outlook_for_any_length(const Batch& batch) {
  const Rule& rule = batch.layer.rule;
  const Index queries = outlook_of(batch).most_queries;
  const Index segments = ceil_div(rule.sink_tokens(), kSegmentTokens) +
                         ceil_div(rule.reach() + queries, kSegmentTokens) + 1;
  return {queries, std::min(segments, kMostSegments), kMostParts};
}

}  // namespace

class Steps::Graph final : public Replayer {
 public:
  Graph(Steps& steps, Index sequences, Index tokens)
      : steps_(steps),
        tables_(steps.allocator_, steps.turns_, sequences, tokens),
        report_(steps.queue().runtime().report_word()) {
    tables_.note_refusal(kClosed);
    steps.queue().finish();  // Nothing orders a launch outside `replay` after that.
  }

  [[nodiscard]] Index device_index() const override { return steps_.queue().device(); }

  void capture(const Batch& batch, void* stream) override {
    const Queue::Hold hold(steps_.queue());
    if (!runtime().is_captured(stream)) {
      refuse<StateError>("attention: the step is recording, but the stream is not being captured. ",
                         "Capture the call, or make it after the step's replay.");
    }
    if (batch.selection != nullptr) refuse_captured_selection();
    Problem problem = step_problem(batch);
    const Plan plan({runtime(), steps_.queue().device(), stream}, problem,
                    outlook_for_any_length(batch));
    tables_.point(problem, batch.layer_index);
    problem.refused = tables_.refusal();
    problem.report = report_;
    plan.queue(scratch_for(plan.scratch_bytes()), stream);
  }

  void replay(const Replay& step) override {
    const std::scoped_lock lock(steps_.replay_mutex_);
    open(step);
    try {
      step.launch();
    } catch (...) {
      close(step.stream);
      throw;
    }
    close(step.stream);
  }

 private:
  [[nodiscard]] const Runtime& runtime() const { return steps_.queue().runtime(); }

  [[nodiscard]] std::byte* scratch_for(Index bytes) {
    std::shared_ptr<Block> shared = steps_.graphs_scratch_.lock();
    std::byte* memory = grow(shared, steps_.own_allocator_, bytes);
    if (scratches_.empty() || scratches_.back() != shared) scratches_.push_back(shared);
    steps_.graphs_scratch_ = shared;
    return memory;
  }

  void open(const Replay& step) {
    const Queue::Hold hold(steps_.queue());
    if (runtime().is_captured(step.stream)) {
      refuse<StateError>("replay: the stream is being captured. End the capture first.");
    }
    steps_.begin_step();
    tables_.note_sequences(step.number, step.sequences, tables_.sequences());
    for (const Index layer : step.layers) {
      step.turn_to(layer);
      tables_.note_pages(layer, step.sequences, steps_.pages_);
    }
    tables_.note_refusal(0);
    steps_.queue().join(step.stream);
    ++steps_.open_replays_;
  }

  void close(Stream stream) {
    const auto lock = steps_.queue().lock();
    --steps_.open_replays_;
    tables_.note_refusal(kClosed);
    steps_.queue().join(stream);
  }

  Steps& steps_;
  StepTables tables_;
  Word* report_;
  std::vector<std::shared_ptr<Block>> scratches_;
};

std::unique_ptr<Replayer> Steps::open_replayer(Index sequences, Index tokens) {
  const Queue::Hold hold(queue());
  return std::make_unique<Graph>(*this, sequences, tokens);
}

}  // namespace sinkwell::gpu
