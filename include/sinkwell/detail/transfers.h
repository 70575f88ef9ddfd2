#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sinkwell/prefix.h"

// For sinkwell's own Python binding. This is no part of the interface, and may change.
//
// It moves the pages of a prefix index to and from plain bytes, for the stores.
namespace sinkwell::detail {

class PageGroups;
class Prefixes;
struct TransferState;

/// Positions within one page, for all layers of a group. A group's layers keep the same keys.
struct PageRun {
  std::int64_t group = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// A prefix that is to be loaded.
struct Wanted {
  std::span<const std::int64_t> tokens;
  std::string_view name_space;
  /// It gets every key that a query from this position on sees.
  std::int64_t oldest_query = 0;
  /// Whether the bytes come as whole pages, also where fewer positions are needed.
  bool whole_pages = false;
};

struct LoadPlan {
  /// What no checkpoint has.
  std::vector<PageRun> missing;
  /// What the prefix would add to `bytes_in_use`, and whether the cache and the index have room.
  std::int64_t bytes = 0;
  bool fits = false;
};

enum class Copied : std::uint8_t { done, evicted, being_written };

/// The pages of one checkpoint or sequence on their way. Those of a checkpoint give way to steps
/// as ever. Several threads may copy at once, each its own runs.
class Transfer {
 public:
  [[nodiscard]] std::int64_t length() const;
  [[nodiscard]] std::int64_t oldest_query() const;
  /// What is to be copied.
  [[nodiscard]] const std::vector<PageRun>& runs() const;
  /// False if the checkpoint is gone.
  bool read_state(std::vector<std::byte>& state) const;

  /// `run` is a place in `runs`. The bytes are those of a saved file's tensors, layer by layer.
  [[nodiscard]] Copied copy_out(std::size_t run, std::span<std::byte> to) const;
  [[nodiscard]] Copied copy_in(std::size_t run, std::span<const std::byte> from);

  /// These end a load, once every run has been copied in. False if the checkpoint has given way.
  bool publish();
  [[nodiscard]] Sequence take_sequence();

 private:
  friend Access;
  Transfer() = default;

  std::shared_ptr<TransferState> state_;
};

/// Begins transfers. It does not keep the index alive, and throws StateError once that is gone.
class Transfers {
 public:
  explicit Transfers(const PrefixIndex& index);

  /// The cache's layers, as a saved file's header has them.
  [[nodiscard]] std::string layers() const;
  [[nodiscard]] std::int64_t groups() const;
  [[nodiscard]] PageRun page_at(std::int64_t group, std::int64_t position) const;
  [[nodiscard]] std::int64_t bytes_of(PageRun run) const;

  /// One for each checkpoint among these tokens, the shortest first, with the keys that its last
  /// token and the next one see. A whole page of full attention is listed only by the first.
  [[nodiscard]] std::vector<Transfer> from_checkpoints(std::span<const std::int64_t> tokens,
                                                       std::string_view name_space) const;
  /// All that the sequence holds. `tokens` start with its own.
  [[nodiscard]] Transfer from_sequence(const Sequence& sequence,
                                       std::span<const std::int64_t> tokens,
                                       std::string_view name_space) const;

  [[nodiscard]] LoadPlan plan(const Wanted& wanted) const;
  /// Both share the pages that checkpoints have, and throw CapacityError without room for others.
  [[nodiscard]] Transfer to_checkpoint(const Wanted& wanted,
                                       std::span<const std::byte> state) const;
  [[nodiscard]] Transfer to_sequence(const Wanted& wanted) const;

 private:
  /// The caller holds the cache's mutex, for as long as it uses the result.
  [[nodiscard]] Prefixes& index() const;

  std::shared_ptr<CacheState> cache_;
  std::weak_ptr<Prefixes> index_;
  std::shared_ptr<const PageGroups> groups_;
};

/// The CRC-32 of zlib, at several times its speed.
std::uint32_t checksum(std::span<const std::byte> bytes);

}  // namespace sinkwell::detail
