#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sinkwell/export.h"

namespace sinkwell {

inline constexpr std::int64_t kMaxThreads = 1024;

/// Sets the thread count for the whole process. Without a value it follows the least of CPU
/// affinity, CPU quota and OpenMP's setting (OMP_NUM_THREADS).
SINKWELL_API void set_threads(std::optional<std::int64_t> threads);

struct Info {
  std::string version;
  /// The kernel in use: the fastest for this processor, or the one that SINKWELL_ISA names.
  std::string isa;
  /// Every kernel that this machine can run.
  std::vector<std::string> isas;
  std::int64_t threads = 0;
  /// "openmp", or "threads" in a forked child and in a build without OpenMP.
  std::string threading;
  /// The attention kernel for CUDA, "mma" unless SINKWELL_CUDA_KERNEL names another, and all that
  /// this build has. Both are empty in a build without CUDA.
  std::string cuda_kernel = {};
  std::vector<std::string> cuda_kernels = {};
  /// "sycl", or empty in a build without SYCL.
  std::string xpu_kernel = {};
};

[[nodiscard]] SINKWELL_API Info info();

}  // namespace sinkwell
