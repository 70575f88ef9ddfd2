#pragma once

#include "backends/gpu/device/check_kernels.h"
#include "backends/gpu/device/copy_kernels.h"
#include "backends/gpu/device/join_kernel.h"
#include "backends/gpu/device/merge_kernel.h"
#include "backends/gpu/device/prepare_kernel.h"

namespace sinkwell::gpu {

/// Calls `use.template operator()<function, Parameter>()` for the kernel of that name.
template <class Use>
void with_kernel(Kernel kernel, const Use& use) {
  switch (kernel) {
    case Kernel::check_batch:
      return use.template operator()<check_batch_kernel, Checks>();
    case Kernel::check_slots:
      return use.template operator()<check_slots_kernel, Checks>();
    case Kernel::prepare:
      return use.template operator()<prepare_kernel, Problem>();
    case Kernel::merge:
      return use.template operator()<merge_kernel, Problem>();
    case Kernel::join:
      return use.template operator()<join_kernel, Join>();
    case Kernel::copy:
      return use.template operator()<copy_kernel, Copies>();
    case Kernel::few_patches:
      return use.template operator()<patch_kernel<kFewPatches>, Patches<kFewPatches>>();
    case Kernel::many_patches:
      return use.template operator()<patch_kernel<kManyPatches>, Patches<kManyPatches>>();
  }
}

}  // namespace sinkwell::gpu
