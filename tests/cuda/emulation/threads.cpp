#include "threads.h"

#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "barriers.h"
#include "fibers.h"
#include "machine.h"
#include "shared_memory.h"
#include "warpgroups.h"

namespace emulation {

Here here;

namespace {

constexpr std::uint32_t kAllLanes = ~0U;

struct Fiber {
  Wait wait;
  Site site;
  const std::byte* stack_end = nullptr;
};

/// Each lane is in one of the sets, as the bit of its rank, except the one that is running.
struct Warp {
  std::uint32_t ready = 0;
  std::uint32_t met = 0;
  std::uint32_t held = 0;
  std::uint32_t waiting = 0;
  std::uint32_t acting = 0;
  std::uint32_t exited = 0;
  const Instruction* instruction = nullptr;
  void (*action)() = nullptr;
  Wait hold;
  Meeting meeting;
};

struct Block {
  std::array<Jump, kMostThreads> jumps{};
  std::array<Fiber, kMostThreads> fibers;
  std::array<Warp, kMostWarps> warps;
  Warp* running = nullptr;
  int started = 0;
  Jump scheduler{};
  const std::function<void()>* body = nullptr;
  /// XOR with this turns a lane into its rank, and back.
  int lane_order = 0;
  bool backwards = false;
} block;

std::uint32_t bit_of(int thread) { return 1U << ((thread ^ block.lane_order) & (kLanes - 1)); }

int first_thread(const Warp& warp, std::uint32_t lanes) {
  return warp.meeting.warp * kLanes + (std::countr_zero(lanes) ^ block.lane_order);
}

Jump& take_next_lane(Warp& warp) {
  here.thread = first_thread(warp, warp.ready);
  warp.ready &= warp.ready - 1;
  return block.jumps[here.thread];
}

/// Puts the running lane in a set, and goes to the next lane, or from the last to the scheduler.
void stop_in(std::uint32_t& set) {
  Warp& warp = *block.running;
  Jump& own = block.jumps[here.thread];
  set |= bit_of(here.thread);
  switch_to(warp.ready == 0 ? block.scheduler : take_next_lane(warp), own);
}

void fiber_main() {
  while (true) {
    (*block.body)();
    stop_in(block.running->exited);
  }
}

bool is_over(const Wait& wait) { return wait.is_over(wait.object, wait.value); }

bool is_same(const Wait& a, const Wait& b) {
  return a.is_over == b.is_over && a.object == b.object && a.value == b.value;
}

void wake(Warp& warp) {
  if (warp.held != 0 && is_over(warp.hold)) warp.ready |= std::exchange(warp.held, 0);
  const Wait* unfinished = nullptr;
  for (std::uint32_t lanes = warp.waiting; lanes != 0; lanes &= lanes - 1) {
    here.thread = first_thread(warp, lanes);
    const Wait& wait = block.fibers[here.thread].wait;
    if ((unfinished != nullptr && is_same(wait, *unfinished)) || !is_over(wait)) {
      unfinished = &wait;
    } else {
      warp.waiting &= ~bit_of(here.thread);
      warp.ready |= bit_of(here.thread);
    }
  }
}

void execute(Warp& warp) {
  if (warp.exited != 0 && warp.instruction->needs_every_lane) {
    fail_at(warp.meeting.site, std::string("a warp's lanes have diverged: some have exited, and ") +
                                   warp.instruction->name + " needs them all");
  }
  warp.ready = std::exchange(warp.met, 0);
  warp.instruction->execute(warp.meeting);
}

/// Until it waits, gives way or ends.
void run_warp(Warp& warp) {
  block.running = &warp;
  while (warp.ready != 0) {
    switch_to(take_next_lane(warp), block.scheduler);
    if (warp.ready != 0) return;
    if (warp.acting != 0) {
      warp.action();
      warp.ready = std::exchange(warp.acting, 0);
    } else if (warp.met != 0 && warp.waiting == 0) {
      execute(warp);
    }
  }
}

std::string state_of(int thread) {
  const Warp& warp = block.warps[thread / kLanes];
  const auto waits = [](const Wait& wait, Site site) {
    return "at " + name_of(site) + ", for " + wait.describe(wait.object, wait.value);
  };
  if ((warp.exited & bit_of(thread)) != 0) return "exited";
  if ((warp.held & bit_of(thread)) != 0) return waits(warp.hold, warp.meeting.site);
  if ((warp.met & bit_of(thread)) != 0) {
    return "at " + name_of(warp.meeting.site) + ", for the other lanes to come to " +
           warp.instruction->name;
  }
  return waits(block.fibers[thread].wait, block.fibers[thread].site);
}

std::string block_name() {
  return "block (" + std::to_string(here.block.x) + ", " + std::to_string(here.block.y) + ")";
}

[[noreturn]] void report_deadlock() {
  std::string report = "deadlock in " + block_name();
  for (int first = 0, end = 0; first < here.threads; first = end) {
    const std::string state = state_of(first);
    while (end < here.threads && state_of(end) == state) ++end;
    report += "\n  threads " + std::to_string(first) + " to " + std::to_string(end - 1) + ": ";
    report += state;
  }
  fail(report.c_str());
}

Warp* first_that_can_run(std::span<Warp> warps) {
  for (std::size_t rank = 0; rank < warps.size(); ++rank) {
    Warp& warp = warps[block.backwards ? warps.size() - 1 - rank : rank];
    wake(warp);
    if (warp.ready != 0) return &warp;
  }
  return nullptr;
}

void run_block() {
  const std::span warps(block.warps.data(), static_cast<std::size_t>(here.threads / kLanes));
  for (int number = 0; Warp& warp : warps) {
    warp.ready = kAllLanes;
    warp.exited = 0;
    warp.meeting.warp = number++;
  }
  reset_shared_memory();
  reset_barriers();
  reset_warpgroups();
  while (Warp* warp = first_that_can_run(warps)) run_warp(*warp);
  for (const Warp& warp : warps) {
    if (warp.exited != kAllLanes) report_deadlock();
  }
  check_copies_ended();
  check_bulk_copies_ended();
  check_warpgroups_ended();
}

[[gnu::noinline]] void check_agreement(const Instruction& instruction, Site site,
                                       std::uint64_t uniform) {
  const Warp& warp = *block.running;
  if (warp.instruction != &instruction || warp.meeting.site != site) {
    fail_at(site, std::string("a warp's lanes have diverged: this one is at ") + instruction.name +
                      ", and others at " + warp.instruction->name + " at " +
                      name_of(warp.meeting.site));
  }
  if (warp.meeting.uniform != uniform) {
    fail_at(site, std::string("a warp's lanes give different operands to ") + instruction.name);
  }
}

}  // namespace

void run_grid(dim3 grid, int threads, std::size_t shared_bytes, const std::function<void()>& body) {
  // Not in turn, or calls of two launches would give each kernel the same order every time.
  static std::uint32_t dice = 1;
  dice = dice * 1664525U + 1013904223U;
  if (threads % kLanes != 0) fail("a block is not whole warps");
  for (; block.started < threads; ++block.started) {
    block.fibers[block.started].stack_end = make_fiber(block.jumps[block.started], fiber_main);
  }
  // It is aligned on the host as it is on the device, so that a sanitizer agrees with a kernel.
  constexpr std::size_t kAlignment = 1024;
  std::vector<std::byte> memory(shared_bytes + kAlignment);
  const auto skipped =
      (kSharedStart - reinterpret_cast<std::uintptr_t>(memory.data())) % kAlignment;
  const auto shared = std::span(memory).subspan(skipped, shared_bytes);
  block.body = &body;
  block.backwards = dice >> 31U != 0;
  block.lane_order = (dice >> 30U & 1U) == 0 ? 0 : kLanes - 1;
  here.threads = threads;
  here.grid = grid;
  here.shared = shared;
  const std::size_t count = std::size_t{grid.x} * grid.y;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t number = block.backwards ? count - 1 - i : i;
    here.block = {static_cast<unsigned>(number % grid.x), static_cast<unsigned>(number / grid.x)};
    run_block();
  }
}

bool operator==(Site a, Site b) {
  return a.line == b.line && (a.file == b.file || std::strcmp(a.file, b.file) == 0);
}

std::string name_of(Site site) { return std::string(site.file) + ":" + std::to_string(site.line); }

void fail_at(Site site, const std::string& rule) {
  const std::string thread = "thread " + std::to_string(here.thread) + " of " + block_name();
  fail((rule + " (" + name_of(site) + ", " + thread + ")").c_str());
}

void with_warp(const Instruction& instruction, void* operands, Site site, std::uint64_t uniform) {
  Warp& warp = *block.running;
  Meeting& meeting = warp.meeting;
  if (warp.met == 0) {
    warp.instruction = &instruction;
    meeting.site = site;
    meeting.uniform = uniform;
  } else if (warp.instruction != &instruction || meeting.site.line != site.line ||
             meeting.site.file != site.file || meeting.uniform != uniform) {
    check_agreement(instruction, site, uniform);
  }
  meeting.lanes[here.thread & (kLanes - 1)] = operands;
  stop_in(warp.met);
}

void with_any_lanes(void (*action)()) {
  block.running->action = action;
  stop_in(block.running->acting);
}

void wait_until(const Wait& wait, Site site) {
  // Each lane looks for itself, so one that is late can miss a phase, as on a device.
  while (!is_over(wait)) {
    block.fibers[here.thread].wait = wait;
    block.fibers[here.thread].site = site;
    stop_in(block.running->waiting);
  }
}

void hold_warp(const Wait& wait) {
  block.running->hold = wait;
  block.running->held = std::exchange(block.running->ready, 0);
}

void give_way() {
  block.running->ready |= bit_of(here.thread);
  switch_to(block.scheduler, block.jumps[here.thread]);
}

std::span<const std::byte> stack_in_use() {
  return {static_cast<const std::byte*>(__builtin_frame_address(0)),
          block.fibers[here.thread].stack_end};
}

}  // namespace emulation
