#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sinkwell/export.h"
#include "sinkwell/layer.h"

namespace sinkwell {

/// The caller's own notes in a saved sequence. Keys and values are any UTF-8 text.
using Metadata = std::map<std::string, std::string>;

/// What the header of a saved sequence says.
struct SavedInfo {
  std::vector<std::optional<Layer>> layers;
  std::int64_t length = 0;
  /// What `Sequence::rewindable` will be after a load into a cache with enough `rewind`.
  std::int64_t rewindable = 0;
  Metadata metadata;
};

/// Reads and checks the header alone. Throws FormatError or std::system_error.
[[nodiscard]] SINKWELL_API SavedInfo inspect_saved(const std::string& path);
[[nodiscard]] SINKWELL_API SavedInfo inspect_saved(std::span<const std::byte> bytes);

}  // namespace sinkwell
