#pragma once

#include <cstddef>

#include "threads.h"

// A block's shared memory, cp.async, and what bulk copies and wgmma can see of the two.
namespace emulation {

/// The address of the first byte. It is aligned to 16, and as far as can be from the next 1,024.
inline constexpr unsigned kSharedStart = 1024 + 16;

unsigned shared_address(const void* pointer, Site site);

/// Fails unless the bytes lie in shared memory. `alignment` is a power of two, up to 16.
std::size_t offset_in_shared(const void* first, std::size_t bytes, std::size_t alignment,
                             Site site);
/// Fails unless the bytes lie in device memory.
void check_source(const void* first, std::size_t bytes, std::size_t alignment, Site site);

/// The target turns to NaN now, and gets its bytes only when the thread waits for their group.
void start_copy(void* to, const void* from, std::size_t bytes, Site site);
void commit_copies();
void finish_copies(int latest);

/// Shared memory as the asynchronous proxy has it. A fence brings all of it up to date, whichever
/// thread wrote it.
std::byte* published_memory();
void publish_writes();

void reset_shared_memory();
void check_copies_ended();

}  // namespace emulation
