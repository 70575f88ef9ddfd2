#pragma once

#include "backends/cuda/kernel_choice.h"
#include "backends/gpu/runtime.h"

namespace sinkwell::cuda {

const gpu::Runtime& runtime();

}  // namespace sinkwell::cuda
