#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "sinkwell/tensor.h"

// All that the kernels use of the device, for sm_80 and later. The tests have a host version.
#define SINKWELL_DEVICE __device__ __forceinline__
#define SINKWELL_KERNEL(threads) __global__ __launch_bounds__(threads, 1)
#define SINKWELL_PARAMETER(Type) const __grid_constant__ Type
#define SINKWELL_UNROLL _Pragma("unroll")
#define SINKWELL_UNROLL_BY_4 _Pragma("unroll 4")
#define SINKWELL_NO_UNROLL _Pragma("unroll 1")

namespace sinkwell::cuda {

SINKWELL_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
SINKWELL_DEVICE uint3 block_index() { return blockIdx; }
SINKWELL_DEVICE dim3 grid_size() { return gridDim; }

SINKWELL_DEVICE void* shared_memory() {
  extern __shared__ uint4 memory[];
  return memory;
}

SINKWELL_DEVICE void sync_block() { __syncthreads(); }
/// Also a barrier.
SINKWELL_DEVICE bool any_in_block(bool flag) { return __syncthreads_or(flag) != 0; }
SINKWELL_DEVICE bool any_in_warp(bool flag) { return __any_sync(~0U, flag) != 0; }
/// The value of the lane whose number differs in `bits`.
SINKWELL_DEVICE float across_lanes(float value, int bits) {
  return __shfl_xor_sync(~0U, value, bits);
}

/// Returns what was there.
SINKWELL_DEVICE std::uint64_t swap_if_zero(std::uint64_t* address, std::uint64_t value) {
  return atomicCAS(reinterpret_cast<unsigned long long*>(address), 0, value);
}

/// Hides where a local variable is, which keeps it in memory and out of the registers.
template <class Local>
SINKWELL_DEVICE Local& in_memory(Local& local) {
  Local* address = &local;
  asm volatile("" : "+l"(address) : : "memory");
  return *address;
}

SINKWELL_DEVICE unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Starts a copy of 4 or 16 aligned bytes from global to shared memory.
template <int Bytes>
SINKWELL_DEVICE void copy_async(void* to, const void* from) {
  const unsigned target = shared_address(to);
  const std::size_t source = __cvta_generic_to_global(from);
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;"
                 :
                 : "r"(target), "l"(source)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
                 :
                 : "r"(target), "l"(source)
                 : "memory");
  }
}

/// Waits for this thread's copies. Other threads see them after a barrier.
SINKWELL_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" : : : "memory"); }

/// Four 8 x 8 matrices of 16-bit elements. Lane 8i + r names row r of matrix i. Word i of lane
/// 4r + c then holds elements 2c and 2c + 1 of that row, or if `Transposed` of column r.
template <bool Transposed>
SINKWELL_DEVICE void load_matrices(std::uint32_t (&words)[4], const void* row) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

/// c[16, 8] += a[16, 16] x b[16, 8], in the fragments of mma.m16n8k16.
template <DType Half>
SINKWELL_DEVICE void multiply_add(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
                                  std::uint32_t b1) {
  if constexpr (Half == DType::f16) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

/// Rounds both to nearest even. cvt puts its first operand in the upper half.
template <DType Half>
SINKWELL_DEVICE std::uint32_t pack(float low, float high) {
  std::uint32_t pair;
  if constexpr (Half == DType::f16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// Each half of `a` times that of `b`, denormals included. sm_80 has no bf16 multiply, so this
/// adds -0.
template <DType Half>
SINKWELL_DEVICE std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b) {
  std::uint32_t pair;
  if constexpr (Half == DType::f16) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(0x80008000U));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(0x80008000U));
  }
  return pair;
}

/// Of the lower 16 bits.
SINKWELL_DEVICE float widen_f16(std::uint32_t bits) {
  return __half2float(__ushort_as_half(static_cast<unsigned short>(bits)));
}
SINKWELL_DEVICE float float_of_bits(std::uint32_t bits) { return __uint_as_float(bits); }
SINKWELL_DEVICE std::uint32_t bits_of(float value) { return __float_as_uint(value); }

/// Within 2 ulp, with denormals flushed. It is exactly 1 at 0, and 0 at -inf.
SINKWELL_DEVICE float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

SINKWELL_DEVICE void cos_sin_pi(float half_turns, float& cos, float& sin) {
  sincospif(half_turns, &sin, &cos);
}

}  // namespace sinkwell::cuda
