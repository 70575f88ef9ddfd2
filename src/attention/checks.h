#pragma once

#include "core/layer.h"
#include "kernels/cpu/problem.h"
#include "sinkwell/attention.h"

namespace sinkwell {

/// The call as the kernels take it, for a step of `tokens` tokens. Throws ArgumentError.
cpu::Problem checked_problem(const AttentionArgs& args, const CheckedLayer& layer, Index tokens);

}  // namespace sinkwell
