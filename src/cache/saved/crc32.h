#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/range.h"

// The CRC-32 of zlib, gzip and PNG, which every language has at hand.
namespace sinkwell::saved {

std::uint32_t crc32(std::span<const std::byte> bytes);

/// A piece's share in the CRC of a whole that goes on for `bytes_after` more bytes. That CRC is the
/// exclusive or of all shares, so threads can take pieces in any order.
std::uint32_t crc32_share(std::span<const std::byte> piece, Index bytes_after);

}  // namespace sinkwell::saved
