#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "cache/saved/file.h"
#include "sinkwell/saved.h"

// The container: 8 bytes with the size of a JSON header, that header, and the tensors' data.
namespace sinkwell::saved {

/// What the safetensors library reads.
inline constexpr Index kMaxHeaderBytes = 100'000'000;

struct TensorEntry {
  std::string dtype;
  std::vector<Index> shape;
  /// Counted from the end of the header.
  Range bytes;
};

struct Contents {
  Metadata metadata;
  std::map<std::string, TensorEntry> tensors;
};

/// Throws ArgumentError if a header of at least `bytes` cannot be saved.
void check_header_bytes(Index bytes);

/// Everything before the data, which then starts at a multiple of 8.
std::string print_front(const Contents& contents);

/// Everything before the data. Throws FormatError.
std::string read_front(const Source& source);

/// Throws FormatError.
Contents parse_front(const std::string& front);

/// Throws FormatError unless the tensors fill `data_bytes` without a gap or an overlap.
void check_coverage(const Contents& contents, Index data_bytes);

}  // namespace sinkwell::saved
