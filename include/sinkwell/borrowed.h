#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "sinkwell/device.h"
#include "sinkwell/export.h"
#include "sinkwell/tensor.h"
#include "sinkwell/threads.h"

namespace sinkwell::detail {
struct Access;
class MaskTiles;
}  // namespace sinkwell::detail

// Attention over keys and values that the caller owns. Fill the structs with designated
// initialisers: fields are only ever appended. Every check comes before the first write.
namespace sinkwell::borrowed {

/// [pages, page_size, kv_heads, dim], of any float type. A token's slot is page * page_size + its
/// offset in the page. A dense batch is a page for each sequence, and ragged keys are one page.
/// Pages that are only read may also be [pages, page_size, kv_heads, blocks] of q8_0 or q4_0.
using Pages = BasicTensor<void, 4>;
using ConstPages = BasicTensor<const void, 4>;

/// One factor for all KV heads, or one for each: real = stored * scale.
using Scales = std::optional<std::span<const float>>;

/// Has a call run on a GPU. Its tensors, masks, `lse` and `sinks` are then in one device's memory.
/// Page tables, slots, scales and slopes stay in the host's, and are read at once. The call queues
/// its work and never waits.
struct OnGpu {
  /// Gives so many bytes of device memory, aligned to 16, for the work. It is called at most once.
  std::function<void*(std::int64_t bytes)> workspace = nullptr;
  void* stream = nullptr;
  Device device = Device::cuda;
};

/// Keys and values to write into pages. They are converted, and fp8 saturates.
struct NewTokens {
  /// [tokens, kv_heads, dim], of any float type.
  ConstTensor key = {};
  ConstTensor value = {};
  /// Where each token goes, or -1 for nowhere. One slot of a call, that of a batch's padding, may
  /// come many times, and takes the first of its tokens.
  std::span<const std::int64_t> slots = {};
  Scales key_scales = std::nullopt;
  Scales value_scales = std::nullopt;
};

struct StoreArgs {
  Pages key_pages = {};
  Pages value_pages = {};
  std::span<const NewTokens> tokens = {};
  Threads threads = {};
  /// A store that comes with attention runs where that does.
  std::optional<OnGpu> on_gpu = std::nullopt;
};

SINKWELL_API void store(const StoreArgs& args);

/// Which keys each row of a mask sees, worked out once for all the calls that share the mask. It
/// takes a bit for each element. The mask's memory must stay, unchanged, while the plan is in use.
class SINKWELL_API MaskPlan {
 public:
  /// `mask` is as in `Entry`, with all its keys.
  explicit MaskPlan(const ConstTensor& mask);
  /// A move copies too, so a plan is never empty.
  MaskPlan(const MaskPlan&) = default;
  MaskPlan& operator=(const MaskPlan&) = default;

 private:
  friend detail::Access;

  std::shared_ptr<const detail::MaskTiles> state_;
};

/// One sequence of a call. Its keys have the positions 0 to keys - 1.
struct Entry {
  std::int64_t queries = 0;
  /// The new ones included.
  std::int64_t keys = 0;
  /// Its first row in `query` and `out`. Right after the entry before unless given, never earlier.
  std::optional<std::int64_t> first_query = std::nullopt;
  /// Key j is token first_key + j: of the pages in `page_table`, of `slots`, or with neither, of
  /// all pages one after another.
  std::int64_t first_key = 0;
  /// Only the pages, or slots, of keys that the rule lets some query see need be valid.
  std::optional<std::span<const std::int32_t>> page_table = std::nullopt;
  std::optional<std::span<const std::int64_t>> slots = std::nullopt;
  /// The position of its first query, which may be negative. keys - queries unless given.
  std::optional<std::int64_t> query_offset = std::nullopt;
  /// [queries, query_heads, keys], where an axis of size 1 is repeated. Booleans that are true
  /// where a key is seen, or floats that are added to the scores after the softcap, of which -inf
  /// hides a key. A key must pass both the mask and the rule.
  std::optional<ConstTensor> mask = std::nullopt;
  Scales key_scales = std::nullopt;
  Scales value_scales = std::nullopt;
  /// One slope per query head; slope * |distance| is subtracted from each score.
  std::optional<std::span<const float>> alibi_slopes = std::nullopt;
  /// In place of `mask`, with the same bits and less work. Not on a GPU.
  const MaskPlan* mask_plan = nullptr;
  /// One positive factor per query head on the floats of the mask.
  std::optional<std::span<const float>> mask_scales = std::nullopt;
};

/// The query at position p sees the key at j when j <= p + ahead, and j < sink_tokens or j is both
/// in the window (p - j < window) and in the chunk (p / chunk == j / chunk). Fields without a
/// comment are as in `sinkwell::AttentionArgs`.
struct AttentionArgs {
  std::span<const Entry> entries = {};
  ConstTensor query = {};
  ConstPages key_pages = {};
  /// It may be a view of `key_pages`.
  ConstPages value_pages = {};
  /// Rows of no entry are left as they are, here and in `lse`.
  Tensor out = {};
  std::optional<std::span<float>> lse = std::nullopt;
  /// What to store first.
  std::optional<StoreArgs> store = std::nullopt;
  std::optional<std::int64_t> window = std::nullopt;
  std::int64_t sink_tokens = 0;
  std::optional<std::int64_t> chunk = std::nullopt;
  /// How many later keys a query sees. 0 is causal, and no value sets no limit.
  std::optional<std::int64_t> ahead = 0;
  /// [tokens, query_heads, value_dim]. Its product with a value joins the score, and the default
  /// scale becomes (head_dim + value_dim) ** -0.5.
  std::optional<ConstTensor> value_query = std::nullopt;
  std::optional<double> scale = std::nullopt;
  std::optional<double> softcap = std::nullopt;
  std::optional<std::span<const float>> sinks = std::nullopt;
  /// A call that is cancelled from it has already stored its new tokens.
  std::function<void()> poll = nullptr;
  /// For the store too, unless that has its own.
  Threads threads = {};
  std::optional<OnGpu> on_gpu = std::nullopt;
  /// In the host's memory, and not with a mask. Only the pages, or slots, of listed keys then need
  /// be valid.
  std::optional<Integers<3>> select = std::nullopt;
  std::int64_t select_block = 1;
};

SINKWELL_API void attention(const AttentionArgs& args);

/// Attention over some of the keys. A row whose lse is infinite saw nothing, and is left out.
struct Part {
  ConstTensor out = {};
  /// Row-major [tokens, heads].
  std::span<const float> lse = {};
};

struct MergeArgs {
  /// Give `sinks` to the call of one part only.
  std::span<const Part> parts = {};
  /// These may be a part's own.
  Tensor out = {};
  std::optional<std::span<float>> lse = std::nullopt;
  Threads threads = {};
  std::optional<OnGpu> on_gpu = std::nullopt;
};

/// Joins attention over separate sets of keys into attention over them all.
SINKWELL_API void merge(const MergeArgs& args);

}  // namespace sinkwell::borrowed
