#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// What tests can see and set of the emulated devices.
namespace emulation {

/// They share one budget of memory.
inline constexpr int kDevices = 2;

struct Machine {
  /// Small, so that small calls are cut both ways.
  int multiprocessors = 4;
  int major = 8;
  std::size_t memory = std::size_t{1} << 30U;
  /// While it is set, every call fails as it does after a kernel has faulted.
  bool faulted = false;

  /// Calls that would block the host until the device has caught up, and calls that allocate.
  std::int64_t waits = 0;
  std::int64_t allocations = 0;
  /// Whether anything has needed a context on each device.
  std::array<bool, kDevices> has_context{};
};

Machine& machine();

/// Whether the bytes lie within one allocation of the device.
bool is_device_memory(const void* first, std::size_t bytes);

/// Ends the process: the code under test has broken a rule of the device.
[[noreturn]] void fail(const char* rule);

}  // namespace emulation
