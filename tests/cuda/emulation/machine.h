#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// What tests can see and set of the emulated devices.
namespace emulation {

/// They share one budget of memory.
inline constexpr int kDevices = 2;

/// 9 if SINKWELL_CUDA_KERNEL names the kernel that needs it, and otherwise 8.
int starting_major();

struct Machine {
  /// Small, so that small calls are cut both ways.
  int multiprocessors = 4;
  /// 9 has the shared memory of sm_90, and 8 that of sm_86, the least from sm_80 on.
  int major = starting_major();
  std::size_t memory = std::size_t{1} << 30U;
  /// While it is set, every call fails as it does after a kernel has faulted.
  bool faulted = false;
  /// The launch that `launches` would count as this one finds no memory for its kernel.
  std::int64_t starved_launch = -1;

  /// Calls that would block the host until the device has caught up, and calls that allocate.
  std::int64_t waits = 0;
  std::int64_t allocations = 0;
  /// Kernels that have been queued or captured.
  std::int64_t launches = 0;
  /// Whether anything has needed a context on each device.
  std::array<bool, kDevices> has_context{};
};

Machine& machine();

/// Whether the bytes lie within one allocation of the device.
bool is_device_memory(const void* first, std::size_t bytes);

/// Ends the process: the code under test has broken a rule of the device.
[[noreturn]] void fail(const char* rule);

}  // namespace emulation
