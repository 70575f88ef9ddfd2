#pragma once

#include <array>
#include <bitset>
#include <cstdint>

#include "abi.h"
#include "loaded.h"

namespace sinkwell::ggml {

/// The places of FLASH_ATTN_EXT's sources, and of its parameters.
enum Source : std::uint8_t { kQuery, kKey, kValue, kMask, kSinks, kKeyRows };
enum Parameter : std::uint8_t { kScale, kMaxBias, kSoftcap };

/// How one ggml writes the nodes that concern the back end.
struct NodeFormat {
  /// The numbers of operations, which change whenever one is added.
  std::int32_t attention;
  std::array<std::int32_t, 5> without_work;
  /// What a node's flags must hold for it to be computed. Older releases compute every node.
  std::int32_t compute_flags;
  /// Whether attention has the source kKeyRows.
  bool has_key_rows;
  /// Attention's parameters that sinkwell honours, or that are only hints.
  std::bitset<std::tuple_size_v<decltype(Node::parameters)>> known_parameters;
};

/// Has ggml make some nodes, and reads them. Throws std::runtime_error with the reason in words for
/// the user, and may crash on a host that is far from the known ones.
NodeFormat learn_node_format(const Library& ggml);

}  // namespace sinkwell::ggml
