#pragma once

#include "core/codec.h"

namespace sinkwell {

/// IEEE 754's single precision.
template <>
inline constexpr Codec kCodec<Storage::f32>{
    .name = "f32",
    .bits = 32,
    .decodes_to = Storage::f32,
    .dtype = DType::f32,
    .file_type = "F32",
};

}  // namespace sinkwell
