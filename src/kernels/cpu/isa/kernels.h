#pragma once

#include "kernels/cpu/kernel.h"

// Each is defined by compiling kernels/cpu/generic in the file of the same name.
namespace sinkwell::cpu {
namespace portable {
extern const Kernel kKernel;
}
namespace avx2 {
extern const Kernel kKernel;
}
namespace avx512 {
extern const Kernel kKernel;
}
namespace avx512bf16 {
extern const Kernel kKernel;
}
}  // namespace sinkwell::cpu
