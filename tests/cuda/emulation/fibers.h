#pragma once

#include <array>
#include <cstddef>

// Functions with stacks of their own, which take turns on one thread of the host.
namespace emulation {

/// Where a fiber stopped: its frame, its next instruction and its stack, as __builtin_setjmp has
/// it.
using Jump = std::array<void*, 5>;

/// Makes `jump` lead to a call of `main`, which must not return. Returns the end of its stack.
const std::byte* make_fiber(Jump& jump, void (*main)());

#if defined(__x86_64__) && !defined(__APX_F__) && !defined(__AVX512F__)

/// The other version makes a call that never returns, and so every return after it is mispredicted.
[[gnu::always_inline]] inline void switch_to(Jump& to, Jump& from) {
  void** load = to.data();
  void** save = from.data();
  asm volatile(
      "lea 1f(%%rip), %%rax\n"
      "mov %%rbp, (%1)\n"
      "mov %%rax, 8(%1)\n"
      "mov %%rsp, 16(%1)\n"
      "mov (%0), %%rbp\n"
      "mov 16(%0), %%rsp\n"
      "jmp *8(%0)\n"
      "1:"
      : "+D"(load), "+S"(save)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
        "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
        "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
}

#else
#define SINKWELL_PORTABLE_FIBERS

void switch_to(Jump& to, Jump& from);

#endif

}  // namespace emulation
