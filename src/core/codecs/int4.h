#pragma once

#include "core/codec.h"

namespace sinkwell {

/// A code c stands for (c / 8 - 1) * scale.
template <>
inline constexpr Codec kCodec<Storage::int4>{
    .name = "int4",
    .bits = 4,
    .quantised = true,
    .block = 16,
    .integer = true,
    .clips = true,
    .decodes_to = Storage::int8,
    .dtype = DType::q4_0,
    .file_type = "U8",
};

}  // namespace sinkwell
