#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "cache/sequence_state.h"
#include "cache/transfers/page_groups.h"

namespace sinkwell::detail {

/// What is behind a `Transfer`. It has a checkpoint or a sequence, which the cache's mutex guards.
struct TransferState {
  TransferState(std::shared_ptr<CacheState> owner, std::shared_ptr<const PageGroups> layout)
      : cache(std::move(owner)), groups(std::move(layout)) {}
  TransferState(const TransferState&) = delete;
  TransferState& operator=(const TransferState&) = delete;
  TransferState(TransferState&&) = delete;
  TransferState& operator=(TransferState&&) = delete;
  ~TransferState() {
    const std::scoped_lock lock(cache->mutex);
    checkpoint.reset();
  }

  std::shared_ptr<CacheState> cache;
  std::shared_ptr<const PageGroups> groups;
  std::shared_ptr<Checkpoint> checkpoint;
  std::shared_ptr<SequenceState> sequence;
  Index length = 0;
  Index oldest_query = 0;
  std::vector<PageRun> runs;

  // The rest is for a load.

  bool is_loading = false;
  /// For each run, whether it has been copied in.
  std::vector<bool> filled;
  std::vector<Index> tokens;
  std::string name_space;
};

}  // namespace sinkwell::detail
