#pragma once

#include "core/batch.h"

namespace sinkwell {

/// Which tokens of a store are written, when its slots are in the host's memory.
class PaddingFilter {
 public:
  /// Throws ArgumentError for a slot that the pages lack, or if two different slots repeat.
  explicit PaddingFilter(const SlotStore& store);

  /// Asked once for each token, in order. Of those in the slot that repeats, only the first is.
  [[nodiscard]] bool stores(Index slot);

 private:
  Index padding_slot_;
  bool is_taken_ = false;
};

}  // namespace sinkwell
