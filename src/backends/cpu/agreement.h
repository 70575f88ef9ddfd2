#pragma once

#include "backends/cpu/kernel.h"

namespace sinkwell::cpu {

/// Runs one small problem of each kind of product. True if `tried` comes close to `trusted`, and
/// gives a row the same bits alone as among many.
bool agrees(const Kernel& tried, const Kernel& trusted);

}  // namespace sinkwell::cpu
