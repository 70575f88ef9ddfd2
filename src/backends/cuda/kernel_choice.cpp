#include "backends/cuda/kernel_choice.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "core/refusal.h"

namespace sinkwell::cuda {
namespace {

/// In the order of `AttentionKernel`.
constexpr auto kKernelNames = std::to_array<std::string_view>({"mma", "hopper"});

AttentionKernel named_kernel() {
  const char* name = std::getenv("SINKWELL_CUDA_KERNEL");
  if (name == nullptr || *name == 0) return AttentionKernel::mma;
  const auto* found = std::ranges::find(kKernelNames, name);
  if (found == kKernelNames.end()) {
    refuse("SINKWELL_CUDA_KERNEL is '", name, "', but must be mma or hopper.");
  }
  return static_cast<AttentionKernel>(found - kKernelNames.begin());
}

}  // namespace

std::atomic<AttentionKernel>& chosen_kernel() {
  static std::atomic<AttentionKernel> chosen = named_kernel();
  return chosen;
}

void describe(Info& info) {
  info.cuda_kernel = kKernelNames.at(static_cast<std::size_t>(chosen_kernel().load()));
  info.cuda_kernels.assign(kKernelNames.begin(), kKernelNames.end());
}

}  // namespace sinkwell::cuda
