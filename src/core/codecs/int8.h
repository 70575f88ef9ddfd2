#pragma once

#include "core/codec.h"

namespace sinkwell {

/// A code c stands for (c / 128 - 1) * scale.
template <>
inline constexpr Codec kCodec<Storage::int8>{
    .name = "int8",
    .bits = 8,
    .quantised = true,
    .block = 16,
    .integer = true,
    .least_outlier_share = 0.5F,
    .decodes_to = Storage::int8,
    .dtype = DType::q8_0,
    .file_type = "U8",
};

}  // namespace sinkwell
