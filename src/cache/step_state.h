#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "cache/cache_state.h"
#include "cache/recording_state.h"
#include "cache/step_part.h"
#include "core/batch.h"
#include "core/function_ref.h"

namespace sinkwell::detail {

struct EndStep {
  void operator()(StepState* step) const noexcept;
};
using StepHandle = std::unique_ptr<StepState, EndStep>;

/// A step from its reservation to its end. When its handle goes, it is aborted if it is still open,
/// and the cache keeps it for a later step.
class StepState {
 public:
  /// What attends a layer, given the pages and positions of each sequence. While the step is
  /// recording it is also given a replayer, and captures the layer for that instead.
  using Attend = FunctionRef<void(const CheckedLayer&, std::span<const SequenceView>, Replayer*)>;

  /// Checks the entries and reserves their pages, or throws with nothing changed.
  static StepHandle begin(const std::shared_ptr<CacheState>& cache,
                          std::span<const StepEntry> entries);

  [[nodiscard]] const CacheState& cache() const { return *cache_; }
  [[nodiscard]] bool is_open() const noexcept { return status_ != Status::ended; }
  /// No other step of this process has it, and it is never 0.
  [[nodiscard]] std::uint64_t number() const { return number_; }
  [[nodiscard]] Index tokens() const { return tokens_; }
  [[nodiscard]] std::vector<Index> positions() const;

  [[nodiscard]] bool has_spans() const { return has_spans_; }
  /// For an `Attend`: the sequences, cut so that each span is one piece, and so is each run of
  /// tokens between them. To a back end these are the sequences of another step, which has the
  /// number below. Pieces share pages, so they are only for attending what has been stored.
  [[nodiscard]] std::span<const SequenceView> pieces();
  [[nodiscard]] std::uint64_t number_of_pieces() const { return number_ + 1; }

  /// Checks that it is the layer's turn and calls `attend`. If that returns, the layer is attended.
  void attend_layer(std::string_view call, Index index, Attend attend);
  /// From now until a replay or the step's end, layers are only captured. `open` gives the
  /// recording its replayer.
  [[nodiscard]] std::shared_ptr<RecordingState> record(FunctionRef<void(RecordingState&)> open);
  /// If it returns, the recording's layers are attended.
  void replay(RecordingState& recording, FunctionRef<void()> launch, void* stream);
  /// Hands the part of `sequence` to `accept`.
  void decide(const SequenceState& sequence, FunctionRef<void(StepPart&)> accept);
  void commit();
  void abort();

 private:
  friend EndStep;
  enum class Status : std::uint8_t { open, busy, ended };
  class Turn;

  void open(std::span<const StepEntry> entries);
  void reserve(Index bytes, Index spare);
  /// `is_recorded` says whether a graph will have stored into the layer's list by then.
  void check_turn(std::string_view call, Index index, bool is_recorded) const;
  void require_no_spans(std::string_view call) const;
  void check_fit(const RecordingState& recording) const;
  void turn_to(const CacheLayer& layer);
  void stop_recording() noexcept;
  void end(void (*finish)(const StepPart&)) noexcept;

  std::shared_ptr<CacheState> cache_;
  std::vector<StepPart> parts_;
  std::vector<SequenceView> views_;
  /// Each layer's lie in the same memory, because a plan that points to them serves several.
  std::vector<SequenceView> pieces_;
  /// For each page list, whether its layer has stored this step's tokens.
  std::vector<bool> stored_;
  std::shared_ptr<RecordingState> recording_;
  std::uint64_t number_ = 0;
  Index tokens_ = 0;
  bool has_spans_ = false;
  std::atomic<Status> status_ = Status::ended;
};

}  // namespace sinkwell::detail
