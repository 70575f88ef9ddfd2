#include "fibers.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <span>

#include "machine.h"

namespace emulation {
namespace {

std::span<std::byte> new_stack() {
  constexpr std::size_t kBytes = std::size_t{256} << 10U;
  static std::size_t stacks = 0;
  void* stack = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED) fail("there is no memory for a thread's stack");
  // Stacks that all began at a page's end would compete for a few lines of the cache.
  return {static_cast<std::byte*>(stack), kBytes - stacks++ % 32 * 128};
}

}  // namespace

#ifndef SINKWELL_PORTABLE_FIBERS

const std::byte* make_fiber(Jump& jump, void (*main)()) {
  const std::span<std::byte> stack = new_stack();
  std::byte* end = stack.data() + stack.size();
  // A call would have pushed a return address.
  jump = {nullptr, reinterpret_cast<void*>(main), end - sizeof(void*)};
  return end;
}

#else

namespace {

Jump maker;
Jump* made = nullptr;
void (*made_main)() = nullptr;

[[gnu::noinline]] void jump_to(Jump& jump) { __builtin_longjmp(jump.data(), 1); }

void enter() {
  void (*const main)() = made_main;
  switch_to(maker, *made);
  main();
}

}  // namespace

// Without noipa, GCC lets callers keep values in the registers that this does not seem to touch.
#if __has_cpp_attribute(gnu::noipa)
[[gnu::noipa]]
#endif
[[gnu::noinline]] void switch_to(Jump& to, Jump& from) {
  if (__builtin_setjmp(from.data()) == 0) jump_to(to);
}

// setcontext makes a system call, so it only starts a fiber.
const std::byte* make_fiber(Jump& jump, void (*main)()) {
  static ucontext_t context;
  const std::span<std::byte> stack = new_stack();
  made = &jump;
  made_main = main;
  getcontext(&context);
  context.uc_stack.ss_sp = stack.data();
  context.uc_stack.ss_size = stack.size();
  makecontext(&context, enter, 0);
  if (__builtin_setjmp(maker.data()) == 0) setcontext(&context);
  return stack.data() + stack.size();
}

#endif

}  // namespace emulation
