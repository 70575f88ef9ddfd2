#pragma once

#include <memory>
#include <string_view>

#include "core/access.h"
#include "sinkwell/cache.h"

// What is behind each public handle. These throw StateError for one that has been moved from.
namespace sinkwell::detail {

const std::shared_ptr<CacheState>& state_of(const Cache& cache);
const std::shared_ptr<SequenceState>& state_of(const Sequence& sequence);
StepState& state_of(const Step& step);

/// Throws, in the name of `call`, unless the sequence is this cache's and in no step.
SequenceState& idle_in(const CacheState& cache, const Sequence& sequence, std::string_view call);

}  // namespace sinkwell::detail
