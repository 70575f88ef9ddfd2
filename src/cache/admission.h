#pragma once

#include <span>
#include <string_view>

#include "cache/cache_state.h"
#include "core/function_ref.h"

// Whether a cache can take a step. The caller holds the cache's mutex.
namespace sinkwell::detail {

/// The bytes that live sequences leave.
Index room_of(const CacheState& cache);

/// Throws CapacityError, in the name of `call`, unless live sequences leave room for `bytes`.
void check_room(const CacheState& cache, Index bytes, std::string_view call,
                std::string_view remedy);

/// Whether `bytes` fit without any checkpoint giving way.
bool is_vacant(const CacheState& cache, Index bytes);

/// Evicts pages until `bytes`, which have passed `check_room`, are vacant, and so are the copies
/// that these entries of a step must make for checkpoints. Returns the bytes that are vacant beyond
/// that, or 0 if no page is kept.
Index make_room(CacheState& cache, Index bytes, std::span<const StepEntry> entries = {});

/// Runs `take`, which takes pages of `bytes` that `make_room` has left vacant. If the memory for
/// them runs out, it throws CapacityError in the name of `call`.
void take_room(const CacheState& cache, Index bytes, std::string_view call, std::string_view remedy,
               FunctionRef<void()> take);

/// Tokens or tree nodes.
Index count_of(const StepEntry& entry);

/// What the entries would reserve. Throws, in the name of `call`, unless they are distinct idle
/// sequences of this cache that have positions left, and their spans are valid.
Index checked_bytes(const CacheState& cache, std::span<const StepEntry> entries,
                    std::string_view call);

/// The same, and throws also beyond `max_forward` and where there is no room.
Index admitted_bytes(const CacheState& cache, std::span<const StepEntry> entries);

/// See `Cache::longest_forward`.
Index longest_forward(const CacheState& cache, std::span<const StepEntry> entries);

}  // namespace sinkwell::detail
