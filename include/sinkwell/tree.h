#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sinkwell/export.h"

namespace sinkwell {

inline constexpr std::int64_t kMaxTreeNodes = 1024;

/// Drafts that branch. A node stands at its sequence's length plus its depth, and sees its
/// ancestors and the committed tokens, as far as the layer's rule lets it from there.
class SINKWELL_API Tree {
 public:
  /// For each node the index of its parent, which comes before it, or -1 for a root.
  /// Throws ArgumentError.
  explicit Tree(std::vector<std::int64_t> parents);

  [[nodiscard]] std::int64_t size() const { return static_cast<std::int64_t>(parents_.size()); }
  [[nodiscard]] std::span<const std::int64_t> parents() const { return parents_; }
  /// 0 for a root.
  [[nodiscard]] std::span<const std::int64_t> depths() const { return depths_; }

 private:
  std::vector<std::int64_t> parents_;
  std::vector<std::int64_t> depths_;
};

}  // namespace sinkwell
