#pragma once

#include "threads.h"

// The barriers of a block, and mbarriers with the bulk copies that count toward them.
namespace emulation {

/// Every thread of the block must come from the same line. Returns whether any had `flag`.
bool with_block(bool flag, Site site);

void wait_at(int name, int threads, Site site);
void pass_by(int name, int threads, Site site);

void start_barrier(void* barrier, int arrivals, Site site);
void arrive(void* barrier, int expected_bytes, Site site);
void wait_for_phase(void* barrier, int parity, Site site);

/// The target turns to NaN now. It gets its bytes when a thread waits at the barrier, and nothing
/// else keeps the phase from ending.
void start_bulk_copy(void* to, const void* from, int bytes, void* barrier, Site site);

void reset_barriers();
void check_bulk_copies_ended();

}  // namespace emulation
