#include "cache/step_state.h"

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <string_view>
#include <utility>

#include "cache/admission.h"
#include "cache/budget.h"
#include "core/refusal.h"
#include "core/step_number.h"

namespace sinkwell::detail {
namespace {

void roll_back(const StepPart& part) { part.sequence().roll_back(); }

}  // namespace

/// Sole use of an open step, so that it cannot end under a call that is running on it.
class StepState::Turn {
 public:
  Turn(StepState& step, std::string_view call) : status_(&step.status_) {
    Status found = Status::open;
    if (status_->compare_exchange_strong(found, Status::busy)) return;
    if (found == Status::ended) {
      refuse<StateError>(call, ": the step has ended. Begin another with Cache.step.");
    }
    refuse<StateError>(call, ": another call is running on this step. Make one call at a time.");
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  Turn(Turn&&) = delete;
  Turn& operator=(Turn&&) = delete;
  ~Turn() { *status_ = after_; }

  void end_step() { after_ = Status::ended; }

 private:
  std::atomic<Status>* status_;
  Status after_ = Status::open;
};

StepHandle StepState::begin(const std::shared_ptr<CacheState>& cache,
                            std::span<const StepEntry> entries) {
  std::unique_ptr<StepState> spare = cache->take_spare_step();
  StepHandle step(spare ? spare.release() : new StepState);
  step->cache_ = cache;
  step->open(entries);
  return step;
}

void EndStep::operator()(StepState* step) const noexcept {
  if (step->is_open()) step->end(roll_back);
  step->status_ = StepState::Status::ended;
  step->parts_.clear();
  const std::shared_ptr<CacheState> cache = std::move(step->cache_);
  cache->keep_spare_step(std::unique_ptr<StepState>(step));
}

void StepState::open(std::span<const StepEntry> entries) {
  for (const StepEntry& entry : entries) parts_.emplace_back(entry);
  stored_.assign(cache_->owners.size(), false);
  number_ = new_step_number();
  has_spans_ =
      std::ranges::any_of(parts_, [](const StepPart& part) { return !part.spans().empty(); });
  tokens_ = 0;
  views_.clear();
  views_.reserve(parts_.size());
  const std::scoped_lock lock(cache_->mutex);
  cache_->pool.store().require_healthy();
  const Index bytes = admitted_bytes(*cache_, entries);
  for (const StepPart& part : parts_) {
    const Index length = part.sequence().length();
    views_.push_back(
        {.places = {length, length + part.tokens()}, .first_token = tokens_, .tree = part.tree()});
    tokens_ = add_product(tokens_, part.tokens(), 1);
  }
  reserve(bytes, make_room(*cache_, bytes, entries));
  status_ = Status::open;
}

void StepState::reserve(Index bytes, Index spare) {
  try {
    take_room(*cache_, bytes, "step", "Free a sequence or bring fewer tokens", [&] {
      for (std::size_t i = 0; i < parts_.size(); ++i) {
        parts_[i].sequence().reserve(i, parts_[i].tokens(), spare);
      }
    });
  } catch (...) {
    std::ranges::for_each(parts_, roll_back);
    throw;
  }
}

std::vector<Index> StepState::positions() const {
  std::vector<Index> positions;
  positions.reserve(static_cast<std::size_t>(tokens_));
  for (const SequenceView& view : views_) {
    for (Index i = 0; i < view.places.size(); ++i) positions.push_back(view.position_of(i));
  }
  return positions;
}

std::span<const SequenceView> StepState::pieces() {
  pieces_.clear();
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const SequenceView& whole = views_[i];
    Index next = whole.places.begin;
    const auto cut = [&](Index end, Index span_end) {
      if (end == next) return;
      SequenceView& piece = pieces_.emplace_back(whole);
      piece.first_token += next - whole.places.begin;
      piece.places = {std::exchange(next, end), end};
      piece.span_end = span_end;
    };
    for (const TokenSpan span : parts_[i].spans()) {
      cut(span.begin, 0);
      cut(span.end, span.end);
    }
    cut(whole.places.end, 0);
  }
  return pieces_;
}

void StepState::check_turn(std::string_view call, Index index, bool is_recorded) const {
  const CacheLayer& layer = cache_->layer(index);
  const bool is_stored = stored_[layer.list] || is_recorded;
  if (layer.spec.shares && !is_stored) {
    refuse<StateError>(call, ": layer ", index, " reads the keys of layer ", *layer.spec.shares,
                       ", which has not been attended in this step. Attend that layer first.");
  }
  if (!layer.spec.shares && is_stored) {
    refuse<StateError>(call, ": layer ", index, " has been attended in this step already. ",
                       "A layer that stores is attended once per step.");
  }
}

// No lock: nothing changes the page lists of a sequence that is in an open step.
void StepState::turn_to(const CacheLayer& layer) {
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    views_[i].pages = parts_[i].sequence().lists()[layer.list].view();
  }
}

void StepState::attend_layer(std::string_view call, Index index, Attend attend) {
  const Turn turn(*this, call);
  const CacheLayer& layer = cache_->layer(index, call);
  check_turn(call, index, recording_ && recording_->stores[layer.list]);
  turn_to(layer);
  if (!recording_) {
    attend(layer, views_, nullptr);
    stored_[layer.list] = true;
    return;
  }
  recording_->layers.reserve(recording_->layers.size() + 1);
  attend(layer, views_, recording_->replayer.get());
  recording_->layers.push_back(index);
  if (!layer.spec.shares) recording_->stores[layer.list] = true;
}

// A graph has a fixed number of sequences, and spans would cut them into more.
void StepState::require_no_spans(std::string_view call) const {
  if (has_spans_) {
    refuse(call, ": the step has spans, which a graph cannot attend. Attend it without a graph.");
  }
}

std::shared_ptr<RecordingState> StepState::record(FunctionRef<void(RecordingState&)> open) {
  const Turn turn(*this, "record");
  require_no_spans("record");
  auto recording = std::make_shared<RecordingState>();
  recording->cache = cache_;
  recording->sequences = std::ssize(parts_);
  recording->tokens = tokens_;
  recording->stores.resize(stored_.size());
  open(*recording);
  stop_recording();
  return recording_ = recording;
}

void StepState::stop_recording() noexcept {
  if (recording_) std::exchange(recording_, nullptr)->is_whole = true;
}

void StepState::check_fit(const RecordingState& recording) const {
  require_no_spans("replay");
  if (recording.cache != cache_) {
    refuse("replay: the recording is of another cache. Record a step of this one.");
  }
  if (!recording.is_whole && recording_.get() != &recording) {
    refuse<StateError>("replay: another step is still recording this. End that step first.");
  }
  if (recording.layers.empty()) {
    refuse<StateError>("replay: the recording has no layers. Capture the calls of attention ",
                       "after record, and before replay.");
  }
  if (std::ssize(parts_) > recording.sequences || tokens_ > recording.tokens) {
    refuse("replay: the step has ", parts_.size(), " sequences and ", tokens_,
           " tokens, but the recording has room for ", recording.sequences, " and ",
           recording.tokens, ". Record a step of this size.");
  }
  for (const Index index : recording.layers) {
    const CacheLayer& layer = cache_->layer(index);
    check_turn("replay", index, layer.spec.shares && recording.stores[layer.list]);
  }
}

void StepState::replay(RecordingState& recording, FunctionRef<void()> launch, void* stream) {
  const Turn turn(*this, "replay");
  check_fit(recording);
  const auto turn_to_layer = [this](Index index) { turn_to(cache_->layer(index)); };
  recording.replayer->replay({number_, views_, recording.layers, turn_to_layer, launch, stream});
  for (const Index index : recording.layers) stored_[cache_->layer(index).list] = true;
  stop_recording();
}

void StepState::decide(const SequenceState& sequence, FunctionRef<void(StepPart&)> accept) {
  const Turn turn(*this, "accept");
  const std::size_t place = sequence.place();
  if (place >= parts_.size() || &parts_[place].sequence() != &sequence) {
    refuse("accept: the sequence is not in this step. Name one that Cache.step was given.");
  }
  accept(parts_[place]);
}

void StepState::commit() {
  Turn turn(*this, "commit");
  for (std::size_t list = 0; list < stored_.size(); ++list) {
    if (!stored_[list]) {
      refuse<StateError>("commit: layer ", cache_->owners[list], " has not been attended. ",
                         "Attend every layer that stores, or abort the step.");
    }
  }
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    if (!parts_[i].is_decided()) {
      refuse<StateError>("commit: sequence ", i, " brings a tree, and has not been told what to ",
                         "keep. Call accept with a path, or with 0.");
    }
  }
  end([](const StepPart& part) { part.commit(); });
  turn.end_step();
}

void StepState::abort() {
  Turn turn(*this, "abort");
  end(roll_back);
  turn.end_step();
}

void StepState::end(void (*finish)(const StepPart&)) noexcept {
  {
    const std::scoped_lock lock(cache_->mutex);
    std::ranges::for_each(parts_, finish);
  }
  // Outside the lock, which a sequence takes when its last owner lets go.
  for (StepPart& part : parts_) part.let_go();
  stop_recording();
}

}  // namespace sinkwell::detail
