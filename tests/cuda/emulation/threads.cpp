#include "threads.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "machine.h"

namespace emulation {

Here here;

namespace {

constexpr int kMostThreads = 1024;
constexpr std::size_t kStackBytes = std::size_t{128} << 10U;

/// swapcontext makes a system call, so it only starts a fiber. After that, fibers jump.
using Jump = std::array<void*, 5>;

[[gnu::noinline]] void jump_to(Jump& jump) { __builtin_longjmp(jump.data(), 1); }

enum class Stop : std::uint8_t { warp, block, exit };

struct PendingCopy {
  void* to;
  const void* from;
  std::size_t bytes;
};

struct Fiber {
  Jump jump{};
  Stop stop = Stop::exit;
  WarpOperation operation = nullptr;
  int line = 0;
  std::vector<PendingCopy> copies;
};

struct Block {
  std::array<Fiber, kMostThreads> fibers;
  int started = 0;
  Jump scheduler{};
  const std::function<void()>* body = nullptr;
  /// XOR with this gives the order of lanes.
  int order = 0;
  Operands operands{};
  bool flag_so_far = false;
  bool flag = false;
} block;

/// To the next lane, or from the last to the scheduler.
void stop_at(Stop stop, WarpOperation operation, int line) {
  Fiber& own = block.fibers[here.thread];
  own.stop = stop;
  own.operation = operation;
  own.line = line;
  const int next = (here.thread ^ block.order) + 1;
  here.thread = next ^ block.order;
  Jump& to = next % kLanes == 0 ? block.scheduler : block.fibers[here.thread].jump;
  if (__builtin_setjmp(own.jump.data()) == 0) jump_to(to);
}

void fiber_main() {
  if (__builtin_setjmp(block.fibers[block.started].jump.data()) == 0) jump_to(block.scheduler);
  while (true) {
    (*block.body)();
    if (!block.fibers[here.thread].copies.empty()) fail("a thread exits with copies in flight");
    stop_at(Stop::exit, nullptr, 0);
  }
}

[[gnu::noinline]] void start_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (context.uc_stack.ss_sp == MAP_FAILED) fail("there is no memory for a thread's stack");
  // Stacks that all began at a page's end would compete for a few lines of the cache.
  context.uc_stack.ss_size = kStackBytes - static_cast<std::size_t>(block.started % kLanes) * 128;
  makecontext(&context, fiber_main, 0);
  if (__builtin_setjmp(block.scheduler.data()) == 0) setcontext(&context);
}

[[gnu::noinline]] void run_lanes(int first) {
  here.thread = first ^ block.order;
  if (__builtin_setjmp(block.scheduler.data()) == 0) jump_to(block.fibers[here.thread].jump);
}

bool stopped_alike(const Fiber& a, const Fiber& b) {
  return a.stop == b.stop && a.operation == b.operation && a.line == b.line;
}

/// Until its next barrier, or its end.
void run_warp(int first) {
  const Fiber& leader = block.fibers[first];
  while (true) {
    run_lanes(first);
    for (int lane = 1; lane < kLanes; ++lane) {
      if (!stopped_alike(leader, block.fibers[first + lane])) fail("a warp's lanes have diverged");
    }
    if (leader.stop != Stop::warp) return;
    leader.operation(block.operands);
  }
}

void run_block(int threads) {
  std::ranges::fill(here.shared, std::byte{0xff});
  do {
    block.flag = block.flag_so_far;
    block.flag_so_far = false;
    for (int first = 0; first < threads; first += kLanes) {
      run_warp(block.order == 0 ? first : threads - kLanes - first);
    }
    for (int first = 0; first < threads; first += kLanes) {
      if (!stopped_alike(block.fibers[0], block.fibers[first])) {
        fail("a block's warps do not reach the same barrier");
      }
    }
  } while (block.fibers[0].stop != Stop::exit);
}

}  // namespace

void run_grid(dim3 grid, int threads, std::size_t shared_bytes, const std::function<void()>& body) {
  // Not in turn, or calls of two launches would give each kernel the same order every time.
  static std::uint32_t dice = 1;
  dice = dice * 1664525U + 1013904223U;
  if (threads % kLanes != 0) fail("a block is not whole warps");
  for (; block.started < threads; ++block.started) start_fiber();
  std::vector<std::byte> shared(shared_bytes);
  block.body = &body;
  block.order = dice >> 31U == 0 ? 0 : kLanes - 1;
  here.grid = grid;
  here.shared = shared;
  const std::size_t count = std::size_t{grid.x} * grid.y;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t number = block.order == 0 ? i : count - 1 - i;
    here.block = {static_cast<unsigned>(number % grid.x), static_cast<unsigned>(number / grid.x)};
    run_block(threads);
  }
}

void with_warp(WarpOperation operation, void* operands, int line) {
  block.operands[here.thread % kLanes] = operands;
  stop_at(Stop::warp, operation, line);
}

bool with_block(bool flag, int line) {
  block.flag_so_far |= flag;
  stop_at(Stop::block, nullptr, line);
  return block.flag;
}

void check_shared(const void* first, std::size_t bytes) {
  const auto offset = reinterpret_cast<std::uintptr_t>(first) -
                      reinterpret_cast<std::uintptr_t>(here.shared.data());
  if (offset >= here.shared.size() || here.shared.size() - offset < bytes) {
    fail("an address is outside shared memory");
  }
  if ((offset & (bytes - 1)) != 0) fail("an address in shared memory is misaligned");
}

void start_copy(void* to, const void* from, std::size_t bytes) {
  check_shared(to, bytes);
  if (!is_device_memory(from, bytes)) fail("a copy's source is outside device memory");
  if (reinterpret_cast<std::uintptr_t>(from) % bytes != 0) fail("a copy's source is misaligned");
  std::memset(to, 0xff, bytes);
  block.fibers[here.thread].copies.push_back({to, from, bytes});
}

void finish_copies() {
  std::vector<PendingCopy>& copies = block.fibers[here.thread].copies;
  for (const PendingCopy& copy : copies) std::memcpy(copy.to, copy.from, copy.bytes);
  copies.clear();
}

}  // namespace emulation
