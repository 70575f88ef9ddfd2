#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cache/saved/file.h"
#include "cache/saved/header.h"
#include "cache/sequence_state.h"
#include "core/function_ref.h"

// Moves a file's data to and from pages, on all threads. The sequence is the caller's alone, so
// none of this takes the cache's mutex.
namespace sinkwell::saved {

/// Takes bytes and their offset in the data, from any thread and in any order.
using Write = FunctionRef<void(Index, std::span<const std::byte>)>;

/// Returns the data's checksum.
std::uint32_t write_data(const Header& header, const detail::SequenceState& sequence, Write write);

/// Fills the pages of a restored sequence, which may hold fewer keys than the file. Without one it
/// only checks. Throws FormatError unless the data matches its checksum.
void read_data(const Header& header, const Source& source, const detail::SequenceState* sequence);

}  // namespace sinkwell::saved
