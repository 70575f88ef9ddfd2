#pragma once

#include "core/codec.h"

namespace sinkwell {

/// IEEE 754's half precision, whose fraction is too long for a bf16.
template <>
inline constexpr Codec kCodec<Storage::f16>{
    .name = "f16",
    .bits = 16,
    .decodes_to = Storage::f32,
    .dtype = DType::f16,
    .file_type = "F16",
};

}  // namespace sinkwell
