#include "barriers.h"

#include <cstring>
#include <utility>
#include <vector>

#include "shared_memory.h"

namespace emulation {
namespace {

using std::to_string;

/// Number 0 is that of the whole block.
struct NamedBarrier {
  int openings = 0;
  int expected = 0;
  int arrived = 0;
  std::uint32_t warps = 0;
  Site first;
};

struct BulkCopy {
  std::size_t offset;
  const void* from;
  std::size_t bytes;
  Site site;
};

struct Mbarrier {
  unsigned address = 0;
  int arrivals = 0;
  int missing = 0;
  int phase = 0;
  /// Whether a wait has seen the end of the phase before this one.
  bool observed = true;
  int expected_bytes = 0;
  int started_bytes = 0;
  std::vector<BulkCopy> copies;
};

/// The limit of both an mbarrier's counts.
constexpr int kMostCount = (1 << 20) - 1;
/// In shared memory, an mbarrier is this plus its place in `mbarriers`.
constexpr std::uint64_t kMark = 0xffff'ba22'ffff'0000;

std::array<NamedBarrier, 16> named;
std::vector<Mbarrier> mbarriers;
bool flag_so_far = false;
bool block_flag = false;

bool has_opened(int name, int openings) { return named[name].openings != openings; }

std::string describe_named(int name, int /*openings*/) {
  return (name == 0 ? "the block's barrier" : "barrier " + to_string(name)) + ", which has " +
         to_string(named[name].arrived) + " of " + to_string(named[name].expected) + " threads";
}

/// A warp counts as 32 threads, however many of them have exited.
Wait come_to(int name, int threads, const Meeting& meeting) {
  NamedBarrier& barrier = named[name];
  if (barrier.arrived == 0) {
    barrier.expected = threads;
    barrier.first = meeting.site;
  }
  if (barrier.expected != threads) {
    fail_at(meeting.site, "barrier " + to_string(name) + " is given " + to_string(threads) +
                              " threads here, and " + to_string(barrier.expected) + " at " +
                              name_of(barrier.first));
  }
  if ((barrier.warps >> meeting.warp & 1U) != 0) {
    fail_at(meeting.site, "a warp comes to barrier " + to_string(name) + " twice before it opens");
  }
  const Wait wait{has_opened, describe_named, name, barrier.openings};
  barrier.warps |= 1U << meeting.warp;
  barrier.arrived += kLanes;
  if (barrier.arrived == threads) {
    ++barrier.openings;
    barrier.arrived = 0;
    barrier.warps = 0;
  }
  return wait;
}

void sync_block(const Meeting& meeting) {
  if (named[0].arrived != 0 && named[0].first != meeting.site) {
    fail_at(meeting.site, "a block's warps do not reach the same barrier: others are at " +
                              name_of(named[0].first));
  }
  hold_warp(come_to(0, here.threads, meeting));
  if (named[0].arrived == 0) block_flag = std::exchange(flag_so_far, false);
}

std::uint64_t name_and_count(int name, int threads, Site site) {
  if (name < 1 || name > 15) fail_at(site, "barrier " + to_string(name) + " is not from 1 to 15");
  if (threads <= 0 || threads > here.threads || threads % kLanes != 0) {
    fail_at(site,
            "a barrier's " + to_string(threads) + " threads are not whole warps of the block");
  }
  return static_cast<std::uint64_t>(threads) * 16 + name;
}

template <bool Waits>
void meet_at_named(const Meeting& meeting) {
  const auto operands = static_cast<int>(meeting.uniform);
  const Wait wait = come_to(operands % 16, operands / 16, meeting);
  hold_warp(Waits ? wait : Wait{[](int, int) { return true; }});
}

/// Beyond `mbarriers` if the word is not one of them.
std::uint64_t place_of(const void* barrier, Site site) {
  offset_in_shared(barrier, 8, 8, site);
  return *static_cast<const std::uint64_t*>(barrier) - kMark;
}

int number_of(const void* barrier, Site site) {
  const std::uint64_t place = place_of(barrier, site);
  if (place >= mbarriers.size()) {
    fail_at(site, "an mbarrier has not been started, or has been overwritten");
  }
  return static_cast<int>(place);
}

void land(const BulkCopy& copy) {
  std::byte* to = here.shared.data() + copy.offset;
  std::byte untouched{0xff};
  for (std::size_t i = 0; i < copy.bytes; ++i) untouched &= to[i];
  if (untouched != std::byte{0xff}) {
    fail_at(copy.site, "a bulk copy's target is written while the copy is in flight");
  }
  std::memcpy(to, copy.from, copy.bytes);
  std::memcpy(published_memory() + copy.offset, to, copy.bytes);
}

void end_phase_if_complete(Mbarrier& barrier) {
  if (barrier.missing != 0 || barrier.started_bytes < barrier.expected_bytes) return;
  if (barrier.started_bytes > barrier.expected_bytes) {
    fail_at(barrier.copies.back().site, "bulk copies bring " + to_string(barrier.started_bytes) +
                                            " bytes to a phase that expects " +
                                            to_string(barrier.expected_bytes));
  }
  for (const BulkCopy& copy : barrier.copies) land(copy);
  barrier.copies.clear();
  barrier.expected_bytes = barrier.started_bytes = 0;
  barrier.missing = barrier.arrivals;
  barrier.observed = false;
  ++barrier.phase;
}

bool has_ended(int number, int parity) {
  Mbarrier& barrier = mbarriers[number];
  end_phase_if_complete(barrier);
  return barrier.phase % 2 != parity;
}

std::string describe_phase(int number, int /*parity*/) {
  const Mbarrier& barrier = mbarriers[number];
  return "phase " + to_string(barrier.phase) + " of the mbarrier at address " +
         to_string(barrier.address) + ", which has " +
         to_string(barrier.arrivals - barrier.missing) + " of " + to_string(barrier.arrivals) +
         " arrivals and " + to_string(barrier.started_bytes) + " of " +
         to_string(barrier.expected_bytes) + " bytes";
}

}  // namespace

bool with_block(bool flag, Site site) {
  static constexpr Instruction kSync{"the block's barrier", sync_block};
  flag_so_far |= flag;
  with_warp(kSync, nullptr, site);
  return block_flag;
}

void wait_at(int name, int threads, Site site) {
  static constexpr Instruction kSync{"bar.sync", meet_at_named<true>, false};
  with_warp(kSync, nullptr, site, name_and_count(name, threads, site));
}

void pass_by(int name, int threads, Site site) {
  static constexpr Instruction kArrive{"bar.arrive", meet_at_named<false>, false};
  with_warp(kArrive, nullptr, site, name_and_count(name, threads, site));
}

void start_barrier(void* barrier, int arrivals, Site site) {
  if (place_of(barrier, site) < mbarriers.size()) fail_at(site, "an mbarrier is started twice");
  if (arrivals < 1 || arrivals > kMostCount) {
    fail_at(site, "an mbarrier cannot count " + to_string(arrivals) + " arrivals");
  }
  *static_cast<std::uint64_t*>(barrier) = kMark + mbarriers.size();
  Mbarrier& started = mbarriers.emplace_back();
  started.address = shared_address(barrier, site);
  started.arrivals = started.missing = arrivals;
}

void arrive(void* barrier, int expected_bytes, Site site) {
  Mbarrier& state = mbarriers[number_of(barrier, site)];
  if (state.missing == 0 || !state.observed) {
    fail_at(site, "a thread arrives at an mbarrier before any has waited for its last phase");
  }
  if (expected_bytes < 0 || expected_bytes > kMostCount - state.expected_bytes) {
    fail_at(site, "an mbarrier cannot expect " + to_string(expected_bytes) + " more bytes");
  }
  state.expected_bytes += expected_bytes;
  if (--state.missing != 0) return;
  if (state.expected_bytes == 0) end_phase_if_complete(state);
  give_way();
}

void wait_for_phase(void* barrier, int parity, Site site) {
  if (parity != 0 && parity != 1)
    fail_at(site, "a parity of " + to_string(parity) + " is not 0 or 1");
  const int number = number_of(barrier, site);
  wait_until({has_ended, describe_phase, number, parity}, site);
  mbarriers[number].observed = true;
}

void start_bulk_copy(void* to, const void* from, int bytes, void* barrier, Site site) {
  if (bytes <= 0 || bytes % 16 != 0) {
    fail_at(site, "a bulk copy's " + to_string(bytes) + " bytes are not a positive multiple of 16");
  }
  const auto size = static_cast<std::size_t>(bytes);
  const std::size_t offset = offset_in_shared(to, size, 16, site);
  check_source(from, size, 16, site);
  Mbarrier& state = mbarriers[number_of(barrier, site)];
  std::byte* published = published_memory() + offset;
  if (std::memcmp(to, published, size) != 0) {
    fail_at(site, "a bulk copy overwrites shared memory that was written and not published");
  }
  std::memset(to, 0xff, size);
  std::memset(published, 0xff, size);
  state.started_bytes += bytes;
  state.copies.push_back({offset, from, size, site});
}

void reset_barriers() {
  named.fill(NamedBarrier());
  mbarriers.clear();
}

void check_bulk_copies_ended() {
  for (const Mbarrier& barrier : mbarriers) {
    if (!barrier.copies.empty()) {
      fail_at(barrier.copies.front().site, "a block exits with bulk copies in flight");
    }
  }
}

}  // namespace emulation
