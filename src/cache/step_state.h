#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "cache/cache_state.h"
#include "cache/sequence_state.h"
#include "core/function_ref.h"
#include "core/page_view.h"

namespace sinkwell::detail {

/// A step from its reservation to its end.
class StepState {
 public:
  /// What attends a layer, given the pages and positions of each sequence.
  using Attend = FunctionRef<void(const CheckedLayer&, std::span<const SequenceView>)>;

  /// Checks the entries and reserves their pages, or throws with nothing changed.
  StepState(std::shared_ptr<CacheState> cache, std::span<const StepEntry> entries);
  StepState(const StepState&) = delete;
  StepState& operator=(const StepState&) = delete;
  StepState(StepState&&) = delete;
  StepState& operator=(StepState&&) = delete;
  ~StepState();

  /// What the constructor would reserve.
  static Index bytes_needed(CacheState& cache, std::span<const StepEntry> entries);

  [[nodiscard]] const CacheState& cache() const { return *cache_; }
  [[nodiscard]] bool is_open() const noexcept { return status_ != Status::ended; }
  [[nodiscard]] Index tokens() const { return tokens_; }
  [[nodiscard]] std::vector<Index> positions() const;

  /// Checks that it is the layer's turn and calls `attend`. If that returns, the layer is attended.
  void attend_layer(Index index, Attend attend);
  void commit();
  void abort();

 private:
  enum class Status : std::uint8_t { open, busy, ended };
  class Turn;

  /// The checks that `bytes_needed` shares with a real step. The caller holds the cache's mutex.
  static Index checked_bytes(const CacheState& cache, std::span<const StepEntry> entries,
                             std::string_view call);
  void reserve(Index bytes);
  void roll_back() noexcept;

  std::shared_ptr<CacheState> cache_;
  /// Emptied when the step ends, so that an ended step keeps no pages alive.
  std::vector<std::shared_ptr<SequenceState>> sequences_;
  std::vector<SequenceView> views_;
  /// For each page list, whether its layer has stored this step's tokens.
  std::vector<bool> stored_;
  Index tokens_ = 0;
  std::atomic<Status> status_ = Status::open;
};

}  // namespace sinkwell::detail
