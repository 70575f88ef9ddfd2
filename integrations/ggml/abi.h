#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// What the back end takes for granted of ggml's binary interface. A host is checked against it
// before the back end is used. What differs between releases is learnt instead: see host.h.
namespace sinkwell::ggml {

/// One of ggml's objects that only its own functions look into.
using Handle = void*;

/// The numbers are those of GGUF files.
enum class Type : std::int32_t {  // NOLINT(performance-enum-size)
  f32 = 0,
  f16 = 1,
  q4_0 = 2,
  q8_0 = 8,
  i32 = 26,
  bf16 = 30
};

/// The start of a tensor, which is also a node of a graph. Axes are listed from the finest.
struct Node {
  Type type;
  Handle buffer;
  std::array<std::int64_t, 4> shape;
  std::array<std::size_t, 4> strides;  // in bytes
  std::int32_t op;
  std::array<std::int32_t, 16> parameters;
  std::int32_t flags;
  std::array<const Node*, 10> sources;
  const Node* viewed;
  std::size_t view_offset;
  void* data;
};

/// The start of what a device says of itself. ggml zeroes all of it before it asks.
struct DeviceProperties {
  const char* name;
  const char* description;
  std::size_t free_bytes;
  std::size_t total_bytes;
  std::int32_t kind;
};

struct ContextOptions {
  std::size_t bytes;
  void* memory;
  bool without_data;
};

inline constexpr int kSucceeded = 0;
inline constexpr int kFailed = -1;
inline constexpr int kCpuKind = 0;
/// The usage of a buffer that belongs to a scheduler.
inline constexpr int kComputeUsage = 2;

/// The versions of ggml's interface for back ends. Another may change what no check can see.
inline constexpr int kOldestApi = 1;
inline constexpr int kNewestApi = 3;

/// The kind of a device that works beside the CPU. Version 2 put integrated GPUs before it.
constexpr int accelerator_kind(int api_version) { return api_version == 1 ? 2 : 3; }

}  // namespace sinkwell::ggml
