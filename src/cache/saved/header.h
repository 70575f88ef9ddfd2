#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "cache/saved/file.h"
#include "cache/saved/layer_json.h"
#include "core/token_rows.h"
#include "sinkwell/saved.h"

// What a saved sequence puts in a safetensors header. docs/reference/file-format.md is its
// specification.
namespace sinkwell::saved {

/// The tensors of a layer that stores. Their rows are the sink tokens, and then the recent ones.
struct LayerData {
  Index layer = 0;
  Range sinks;
  Range recent;
  /// In the order of `TokenParts`: what a token takes in each tensor, which is 0 in those that the
  /// file lacks, and where in the data each starts.
  std::array<Index, kTokenParts> sizes{};
  std::array<Index, kTokenParts> offsets{};
};

struct Header {
  /// Its `rewindable` is derived, and so not written.
  SavedInfo info;
  Index oldest_query = 0;
  std::vector<LayerData> stored;
  Index data_bytes = 0;
  std::uint32_t data_crc = 0;
};

/// A header for these tokens, complete but for `data_crc`. Throws ArgumentError.
Header make_header(SavedInfo info, Index oldest_query);

/// Everything before the data. Its size does not depend on `data_crc`.
std::string print_header(const Header& header);

/// Throws FormatError unless the header is whole, agrees with itself, and lists exactly the data
/// that follows it. Messages lack their subject, which is the source's name.
Header read_header(const Source& source);

}  // namespace sinkwell::saved
