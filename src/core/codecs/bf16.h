#pragma once

#include "core/codec.h"

namespace sinkwell {

/// The upper half of a float32.
template <>
inline constexpr Codec kCodec<Storage::bf16>{
    .name = "bf16",
    .bits = 16,
    .decodes_to = Storage::bf16,
    .dtype = DType::bf16,
    .file_type = "BF16",
};

}  // namespace sinkwell
