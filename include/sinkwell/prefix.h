#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "sinkwell/cache.h"
#include "sinkwell/export.h"

namespace sinkwell {

namespace detail {
struct PinState;
}  // namespace detail

struct PrefixOptions {
  /// Sequences with a window or chunks get a checkpoint at each multiple of this length.
  std::optional<std::int64_t> interval = 1024;
  /// The most that `PrefixStats::bytes` may reach. The cache's own `max_bytes` holds as well.
  std::optional<std::int64_t> max_bytes = std::nullopt;
  /// For models with recurrent layers: every `insert` brings a state, and a hit ends where one did.
  bool stateful = false;
};

struct PrefixStats {
  std::int64_t lookups = 0;
  /// The lookups that found at least one token, and how many they found in all.
  std::int64_t hits = 0;
  std::int64_t hit_tokens = 0;
  /// Those that wait for `insert` included.
  std::int64_t checkpoints = 0;
  /// The checkpoints that have given way for room, whole or in part. Each counts once.
  std::int64_t evictions = 0;
  /// The checkpoints' pages, shared ones once, and their states.
  std::int64_t bytes = 0;
  /// The pages among those that no sequence holds.
  std::int64_t idle_bytes = 0;
};

struct PrefixMatch {
  /// Of the sequence that `lookup` would give, and what that would add to `bytes_in_use`.
  std::int64_t length = 0;
  std::int64_t bytes_needed = 0;
};

/// Keeps a prefix in its index until it is released or destroyed. Its pages count as in use.
class SINKWELL_API PrefixPin {
 public:
  PrefixPin(PrefixPin&&) noexcept = default;
  PrefixPin& operator=(PrefixPin&&) noexcept = default;
  PrefixPin(const PrefixPin&) = delete;
  PrefixPin& operator=(const PrefixPin&) = delete;
  ~PrefixPin() = default;

  /// How many tokens it keeps. 0 once it is released.
  [[nodiscard]] std::int64_t length() const;
  void release();

 private:
  friend detail::Access;
  PrefixPin() = default;

  std::shared_ptr<detail::PinState> state_;
};

/// Finds the longest prefix of a text that a cache has computed before. A cache has at most one.
/// Its pages live in the room that the sequences leave, and give way to them one at a time: the
/// least recently used first, and a text's tail before its head. Any thread may call it.
class SINKWELL_API PrefixIndex {
 public:
  explicit PrefixIndex(Cache& cache, const PrefixOptions& options = {});
  PrefixIndex(PrefixIndex&&) noexcept = default;
  PrefixIndex& operator=(PrefixIndex&& other) noexcept;
  PrefixIndex(const PrefixIndex&) = delete;
  PrefixIndex& operator=(const PrefixIndex&) = delete;
  ~PrefixIndex();

  /// A new sequence that holds the longest prefix of `tokens` that every layer can continue from,
  /// and never the last token. Empty on a miss. `state`, if given, receives the checkpoint's.
  [[nodiscard]] Sequence lookup(std::span<const std::int64_t> tokens,
                                std::string_view name_space = {},
                                std::vector<std::byte>* state = nullptr);
  /// What `lookup` would give. It changes nothing, not even the order of eviction.
  [[nodiscard]] PrefixMatch match(std::span<const std::int64_t> tokens,
                                  std::string_view name_space = {}) const;
  /// Keeps the longest known prefix of `tokens`, which may be all of them.
  [[nodiscard]] PrefixPin pin(std::span<const std::int64_t> tokens,
                              std::string_view name_space = {});
  /// Asks for a checkpoint when `sequence` has `length` tokens, which may be inside a step. False
  /// if it is past that length and cannot go back there.
  bool mark(Sequence& sequence, std::int64_t length);
  /// Says that `sequence` starts with `tokens`, so that lookups find them, and its checkpoints
  /// within them. False if no checkpoint could be kept at their very end. A sequence from a lookup
  /// must be given that namespace, and the tokens that were found.
  bool insert(Sequence& sequence, std::span<const std::int64_t> tokens,
              std::string_view name_space = {},
              std::optional<std::span<const std::byte>> state = std::nullopt);
  /// Drops every checkpoint that is not pinned.
  void clear();
  [[nodiscard]] PrefixStats stats() const;

 private:
  friend detail::Access;

  std::shared_ptr<detail::CacheState> state_;
};

}  // namespace sinkwell
