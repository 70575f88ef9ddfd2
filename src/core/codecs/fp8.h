#pragma once

#include "core/codec.h"

namespace sinkwell {

/// A code is e4m3 without its denormals and its NaN, and stands for its value / 256 * scale.
template <>
inline constexpr Codec kCodec<Storage::fp8>{
    .name = "fp8",
    .bits = 8,
    .quantised = true,
    .block = 16,
    .least_outlier_share = 0.5F,
    .decodes_to = Storage::bf16,
    .dtype = DType::fp8_e4m3,
    .file_type = "U8",
};

}  // namespace sinkwell
