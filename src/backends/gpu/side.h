#pragma once

#include "core/elements.h"
#include "core/grid.h"

namespace sinkwell::gpu {

/// What one instruction moves.
inline constexpr int kChunkBytes = 16;
/// A slab is one line of each of a page's tokens. Where it is swizzled, chunk c of token t lies at
/// c ^ t % 8, so that the same chunk of eight tokens spreads over all the banks of shared memory.
inline constexpr int kLineBytes = 128;
inline constexpr int kLineChunks = kLineBytes / kChunkBytes;
inline constexpr int kSlabBytes = kLineBytes * int{kPageTokens};

/// Keys, or values, in a cache's pages or a caller's. A cache's page ids are addresses, so its page
/// stride is 1.
struct Side {
  /// These count bytes.
  Index base = 0;
  Index page_stride = 0;
  Index token_stride = 0;
  Index head_stride = 0;
  /// In elements.
  Index channel_stride = 1;
  /// From a head's first token to its float32 scales, one for each token. 0 if there are none.
  Index scales_offset = 0;

  /// The caller's channels, those that are stored, and how many of these are mixed together.
  int dim = 0;
  int channels = 0;
  int mixed = 1;
  /// With scales, it is the `Codec::dtype` of a cache's codes.
  DType dtype = DType::bf16;
  /// What an element becomes for a product, exactly: f32, f16 or bf16.
  DType operand = DType::bf16;
  /// Whether a head's tokens are swizzled slabs. The token stride is then a line.
  bool swizzled = false;
  /// Whether a token can be copied in aligned pieces, rather than read element by element.
  bool in_chunks = false;

  [[nodiscard]] constexpr bool is_scaled() const { return scales_offset != 0; }
};

}  // namespace sinkwell::gpu
