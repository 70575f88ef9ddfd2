#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace sinkwell {

/// `cuda` is NVIDIA's GPUs, and `xpu` is Intel's, through SYCL. Both are experimental: neither has
/// run on a GPU. Where a call takes a stream, that is a cudaStream_t, or on xpu a `sycl::queue*`.
enum class Device : std::uint8_t { cpu, cuda, xpu };
/// In the order of `Device`.
inline constexpr auto kDeviceNames = std::to_array<std::string_view>({"cpu", "cuda", "xpu"});

}  // namespace sinkwell
