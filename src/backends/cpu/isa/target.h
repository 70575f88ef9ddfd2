#pragma once

// An instruction set's file includes this first, and then compiles the generic kernel between
// SINKWELL_BEGIN_TARGET and SINKWELL_END_TARGET, in the namespace SINKWELL_ISA.
//
// Everything that the generic kernel uses from outside is included here, before the target
// changes. The linker keeps any one copy of an inline function, so a std::min built with wide
// instructions could otherwise end up running on a machine without them.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <limits>
#include <numbers>
#include <numeric>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "backends/cpu/kernel.h"
#include "backends/cpu/page_format.h"
#include "backends/cpu/problem.h"
#include "backends/cpu/scratch.h"
#include "core/grid.h"
#include "core/listed_keys.h"
#include "core/mask_tiles.h"
#include "core/range.h"
#include "core/rotation.h"
#include "core/shaping.h"

#define SINKWELL_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define SINKWELL_BEGIN_TARGET(features) \
  SINKWELL_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define SINKWELL_END_TARGET SINKWELL_PRAGMA(clang attribute pop)
#else
#define SINKWELL_BEGIN_TARGET(features) \
  SINKWELL_PRAGMA(GCC push_options) SINKWELL_PRAGMA(GCC target(features))
#define SINKWELL_END_TARGET SINKWELL_PRAGMA(GCC pop_options)
#endif

// Arrays of vectors stay in registers only if every use of them is inlined and unrolled.
#define SINKWELL_INLINE inline __attribute__((always_inline))
#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define SINKWELL_CLANG_ASAN
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(SINKWELL_CLANG_ASAN)
#define SINKWELL_UNROLL  // Checks on every unrolled load would take minutes to compile.
#else
#define SINKWELL_UNROLL SINKWELL_PRAGMA(GCC unroll 32)
#endif
