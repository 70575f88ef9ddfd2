#pragma once

#include <span>

#include "token.h"

namespace sinkwell::test {

/// Attention in float64, written from its definition and sharing no code with the library.
/// Streaming is done as StreamingLLM does it: the visible keys are numbered 0, 1, 2, ... and each
/// is rotated afresh at its number. A layer with recall is taken to recall every older key.
Result<double> reference(const Layer& layer, const Options& options, const Tokens& history,
                         Index position, std::span<const TokenSpan> spans = {});

/// One of the `heads` after the layer's RoPE.
std::vector<double> rotated(const Layer& layer, const std::vector<float>& heads, Index head,
                            Index position);

/// The L2 norm of the difference over that of the reference, from position `first` on.
double relative_error(const Layer& layer, const Options& options, const Tokens& history,
                      const Results& results, Index first);

}  // namespace sinkwell::test
