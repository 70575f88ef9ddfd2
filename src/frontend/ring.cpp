#include "sinkwell/ring.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <iterator>
#include <utility>
#include <vector>

#include "cache/budget.h"
#include "core/access.h"
#include "core/backend.h"
#include "core/grid.h"
#include "core/refusal.h"
#include "frontend/call_checks.h"
#include "frontend/tensor_checks.h"

namespace sinkwell {
namespace {

/// What a ring's memory starts with. Its pages follow, from the next cache line on.
struct Header {
  /// Tells memory that a ring of this layout has written from any other.
  std::uint64_t mark = 0;
  Index length = 0;
  /// Where the last call began, which is where a layer that shares must begin too.
  Index last_position = 0;
  /// The bytes before the pages, which depend on where the memory lay at that call.
  Index gap = 0;
};

/// What a call's `PageView` points to. The ids only ever count from 0.
struct PageTable {
  std::vector<PageId> ids;
  std::vector<std::byte*> addresses;
};

constexpr Index kCacheLine = 64;
constexpr Index kHeaderBytes = sizeof(Header);
constexpr Index kOverhead = 2 * kCacheLine;
static_assert(kHeaderBytes <= kCacheLine);

Index checked_length(const Layer& layer, const RingOptions& options) {
  check_bounds("Ring: max_forward", options.max_forward, 1, kMaxLength);
  if (layer.recall) refuse("Ring: a layer with recall needs a Cache. Leave recall out.");
  if (!options.max_length && !layer.window && !layer.chunk) {
    refuse("Ring: a layer without a window keeps every token. Give a max_length.");
  }
  const Index length = options.max_length.value_or(kMaxLength);
  check_bounds("Ring: max_length", length, 1, kMaxLength);
  return length;
}

/// FNV-1a, a word at a time, over all that decides what the stored bytes mean.
std::uint64_t mark_of(const CheckedLayer& layer, Index pages) {
  std::uint64_t mark = 0xcbf29ce484222325U;
  const auto add = [&mark](auto... words) {
    ((mark = (mark ^ static_cast<std::uint64_t>(words)) * 0x100000001b3U), ...);
  };
  const Layer& spec = layer.spec;
  const auto [layout, order] = host_backend().page_layout();
  add(layout, order, pages, spec.kv_heads, spec.head_dim, value_dim(spec), spec.values_in_keys,
      spec.sink_tokens, layer.rule.reach(), spec.storage.key, spec.storage.value,
      layer.rotation.interleaved, std::bit_cast<std::uint32_t>(layer.rotation.magnitude));
  for (const std::uint64_t turns : layer.rotation.turns) add(turns);
  if (layer.outliers.words > 0) add(layer.outliers.words);
  return mark;
}

/// The gap that puts the pages on a cache line.
Index aligned_gap(const std::byte* memory) {
  const auto skew = static_cast<Index>(reinterpret_cast<std::uintptr_t>(memory) % kCacheLine);
  return round_up(skew + kHeaderBytes, kCacheLine) - skew;
}

}  // namespace

struct detail::RingLayout {
  RingLayout(CheckedLayer checked, const RingOptions& options)
      : layer(std::move(checked)),
        grid(layer.rule),
        max_length(checked_length(layer.spec, options)),
        max_forward(std::min(options.max_forward, max_length)),
        pages(detail::most_pages(layer.rule, max_length, max_forward, 0)),
        page_bytes(host_backend().page_bytes(layer)),
        bytes(detail::add_product(kOverhead, pages, page_bytes)),
        mark(mark_of(layer, pages)) {
    if (bytes == detail::kTooManyBytes) {
      refuse("Ring: that takes 2^63 bytes or more. Lower the window, max_forward or max_length.");
    }
    if (layer.outliers.words == 0) return;
    CheckedLayer plain = layer;
    plain.outliers.words = 0;
    without_outliers = std::make_unique<const RingLayout>(std::move(plain), options);
  }

  /// A program that release 0.1.0 exported has just the memory for keys without outliers.
  [[nodiscard]] const RingLayout& fitting(std::span<std::byte> memory) const {
    const bool is_older = without_outliers && std::ssize(memory) < bytes &&
                          std::ssize(memory) >= without_outliers->bytes;
    return is_older ? *without_outliers : *this;
  }

  /// The positions of the call's tokens.
  [[nodiscard]] Range checked_places(const Ring::AttentionArgs& args) const {
    const Index tokens = args.query.shape[0];
    check_bounds("attention: position", args.position, 0, kMaxLength);
    check_bounds("attention: the count of tokens", tokens, 0, kMaxLength);
    if (tokens > max_length - args.position) {
      refuse("attention: the sequence would have ", args.position + tokens,
             " tokens, but max_length is ", max_length,
             ". Begin again at position 0, or raise max_length.");
    }
    if (tokens > max_forward) {
      refuse("attention: the call brings ", tokens, " tokens, but max_forward is ", max_forward,
             ". Split the input or raise max_forward.");
    }
    return {args.position, args.position + tokens};
  }

  void check_memory(std::span<std::byte> memory, const Batch& batch) const {
    if (std::ssize(memory) < bytes) {
      refuse("attention: memory has ", memory.size(), " bytes, but this ring needs ", bytes, ".");
    }
    const auto all = ConstTensor::dense(memory.data(), DType::boolean, {1, 1, bytes});
    check_readable("attention: memory", all, Elements::floats_or_booleans);
    check_apart("attention: memory", all, "query", batch.query);
    check_apart("attention: memory", all, "key", batch.key);
    check_apart("attention: memory", all, "value", batch.value);
    check_apart("attention: memory", all, "out", batch.out);
  }

  /// The header, if the call at `places` may follow what it records.
  [[nodiscard]] Header checked_header(const std::byte* memory, Range places) const {
    if (places.begin == 0 && !layer.spec.shares) return {.mark = mark, .gap = aligned_gap(memory)};
    Header header;
    std::memcpy(&header, memory, sizeof header);
    if (header.mark != mark || header.gap < kHeaderBytes || header.gap > kOverhead) {
      refuse<StateError>("attention: the position is ", places.begin, ", but the memory holds no ",
                         "sequence of this ring. Begin one at position 0.");
    }
    if (layer.spec.shares && places != Range{header.last_position, header.length}) {
      refuse<StateError>("attention: this layer reads the keys of layer ", *layer.spec.shares,
                         ", which has not just stored these ", places.size(),
                         " tokens at position ", places.begin, ". Attend that layer first.");
    }
    if (!layer.spec.shares && places.begin != header.length) {
      refuse<StateError>("attention: the position is ", places.begin, ", but the sequence has ",
                         header.length, " tokens. Go on at ", header.length,
                         ", or begin again at 0.");
    }
    return header;
  }

  /// The pages that a call at `places` uses, listed in `table`. Those after the sink pages go
  /// round.
  PageView view(std::byte* first, Range places, PageTable& listed) const {
    auto& [ids, table] = listed;
    while (std::ssize(ids) < pages) ids.push_back(static_cast<PageId>(ids.size()));
    const Index sinks = std::min(grid.sink_cells(), pages);
    const Range recent = grid.cells_of(VisiblePages(layer.rule, places).recent_keys());
    table.clear();
    table.reserve(static_cast<std::size_t>(pages));
    for (Index page = 0; page < sinks; ++page) table.push_back(first + page * page_bytes);
    for (Index page = recent.begin; page < recent.end; ++page) {
      table.push_back(first + (sinks + (page - sinks) % (pages - sinks)) * page_bytes);
    }
    return {std::span(ids).first(table.size()), table.data(), sinks,
            recent.empty() ? 0 : recent.begin - sinks};
  }

  CheckedLayer layer;
  PageGrid grid;
  Index max_length;
  Index max_forward;
  Index pages;
  Index page_bytes;
  Index bytes;
  std::uint64_t mark;
  std::unique_ptr<const RingLayout> without_outliers;
};

Ring::Ring(const Layer& layer, const RingOptions& options)
    : state_(std::make_shared<const detail::RingLayout>(CheckedLayer(layer), options)) {}

std::int64_t Ring::bytes() const { return detail::Access::state(*this, "Ring")->bytes; }

void Ring::attention(const AttentionArgs& args) const {
  const detail::RingLayout& ring = detail::Access::state(*this, "Ring")->fitting(args.memory);
  const Range places = ring.checked_places(args);
  Batch batch =
      checked_layer_call({args.query, args.out, args.lse, args.scale, args.softcap, args.sinks},
                         {args.key, args.value, args.alibi_slopes}, ring.layer, places.size());
  ring.check_memory(args.memory, batch);
  std::byte* memory = args.memory.data();
  const Header before = ring.checked_header(memory, places);
  const Header after{ring.mark, places.end, places.begin, aligned_gap(memory)};

  // Taken out while in use, because a host's pool may run another call on a thread that waits.
  thread_local PageTable idle_table;
  PageTable table = std::move(idle_table);
  const SequenceView sequence{.pages = ring.view(memory + after.gap, places, table),
                              .places = places};
  batch.sequences = {&sequence, 1};
  const auto write_header = [&] {
    if (after.gap != before.gap) {
      std::memmove(memory + after.gap, memory + before.gap,
                   static_cast<std::size_t>(ring.bytes - kOverhead));
    }
    std::memcpy(memory, &after, sizeof after);
  };
  const std::function<void()> on_planned = std::cref(write_header);
  host_backend().reserve(batch, ring.max_forward, ring.pages, args.threads);
  host_backend().attend(batch, {.threads = &args.threads, .on_planned = &on_planned});
  idle_table = std::move(table);
}

}  // namespace sinkwell
