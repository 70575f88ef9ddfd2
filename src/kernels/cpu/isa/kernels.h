#pragma once

#include "kernels/cpu/kernel.h"

// Before version 16, Clang declares an Arm extension's intrinsics only if the whole file has it.
#if defined(__aarch64__) && (!defined(__clang__) || __clang_major__ >= 16)
#define SINKWELL_ARM_EXTENSIONS
#endif

// Each is defined by compiling kernels/cpu/generic in the file of the same name.
namespace sinkwell::cpu {
namespace portable {
extern const Kernel kKernel;
}
namespace avx2 {
extern const Kernel kKernel;
}
namespace avxvnni {
extern const Kernel kKernel;
}
namespace avx512 {
extern const Kernel kKernel;
}
namespace avx512vnni {
extern const Kernel kKernel;
}
namespace avx512bf16 {
extern const Kernel kKernel;
}
namespace neon {
extern const Kernel kKernel;
}
namespace neondot {
extern const Kernel kKernel;
}
namespace neonbf16 {
extern const Kernel kKernel;
}
}  // namespace sinkwell::cpu
