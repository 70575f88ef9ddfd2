// Calls over a host's blocks that hold pages in the CPU's own layout.
#include "sinkwell/detail/packed.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "core/backend.h"
#include "core/float_mode.h"
#include "core/grid.h"
#include "core/refusal.h"
#include "core/step_number.h"
#include "frontend/call_checks.h"
#include "frontend/tensor_checks.h"

namespace sinkwell::detail::packed {
namespace {

CheckedLayer checked_layer(const Layer& layer) {
  return CheckedLayer({.kv_heads = layer.kv_heads,
                       .head_dim = layer.head_dim,
                       .value_dim = layer.value_dim,
                       .window = layer.window,
                       .storage = layer.storage});
}

/// The pages of checked blocks, numbered through all of them.
class Pool {
 public:
  Pool(const CheckedLayer& layer, const Blocks& blocks)
      : bytes_(blocks.bytes),
        page_bytes_(host_backend().page_bytes(layer)),
        per_block_(blocks.tokens / kPageTokens) {
    check_readable("blocks", bytes_, Elements::floats_or_booleans);
    check_writable("blocks", bytes_);
    if (per_block_ < 1 || blocks.tokens % kPageTokens != 0) {
      refuse("A block has ", blocks.tokens, " tokens, but needs a multiple of ", kPageTokens, ".");
    }
    const auto address = reinterpret_cast<std::uintptr_t>(bytes_.data);
    if (bytes_.strides[1] != 1 || bytes_.shape[1] / page_bytes_ < per_block_ ||
        (address | static_cast<std::uintptr_t>(bytes_.strides[0])) % alignof(float) != 0) {
      refuse("A block has ", bytes_.shape[1], " bytes, but its ", per_block_, " pages need ",
             page_bytes_, " each, in one run that starts at a multiple of 4.");
    }
  }

  [[nodiscard]] Index blocks() const { return bytes_.shape[0]; }
  [[nodiscard]] Index per_block() const { return per_block_; }

  [[nodiscard]] std::byte* page(Index block, Index own) const {
    return static_cast<std::byte*>(bytes_.data) + block * bytes_.strides[0] + own * page_bytes_;
  }

 private:
  BasicTensor<void, 2> bytes_;
  Index page_bytes_;
  Index per_block_;
};

/// A batch's sequences, and what their `PageView`s point to.
struct Listing {
  /// Gives each view its pages, which are the next `cells[i].size()` of `addresses`.
  void bind() {
    while (ids.size() < addresses.size()) ids.push_back(static_cast<PageId>(ids.size()));
    std::byte* const* first = addresses.data();
    for (std::size_t i = 0; i < views.size(); first += cells[i++].size()) {
      const auto count = static_cast<std::size_t>(cells[i].size());
      views[i].pages = {std::span(ids).first(count), first, 0, cells[i].begin};
    }
  }

  std::vector<SequenceView> views;
  std::vector<Range> cells;
  std::vector<std::byte*> addresses;
  /// They only ever count from 0.
  std::vector<PageId> ids;
};

/// One view for each run of tokens that go to consecutive slots of one page.
Listing list_runs(const Pool& pool, const Integers<1>& slots) {
  const Index last = pool.blocks() * pool.per_block() * kPageTokens - 1;
  Listing runs;
  Index next = -1;
  for (Index token = 0; token < slots.shape[0]; ++token) {
    const Index slot = integer_at(slots, token);
    check_bounds("store: a slot", slot, -1, last);
    const Index place = slot % kPageTokens;
    if (slot == next && place > 0) {
      ++runs.views.back().places.end;
    } else if (slot >= 0) {
      const Index page = slot / kPageTokens;
      runs.views.push_back({.places = {place, place + 1}, .first_token = token});
      runs.cells.push_back({0, 1});
      runs.addresses.push_back(pool.page(page / pool.per_block(), page % pool.per_block()));
    }
    next = slot + 1;
  }
  runs.bind();
  return runs;
}

bool repeats(std::vector<std::byte*> pages) {
  std::ranges::sort(pages);
  return std::ranges::adjacent_find(pages) != pages.end();
}

/// The last call's sequences, which the back end's plans point to.
struct KeptStep {
  /// Takes a new number unless the sequences are as they were.
  void read(const AttentionArgs& args, Index room) {
    const Index count = args.lengths.shape[0];
    if (args.offsets.shape[0] != count + 1 || args.table.shape[0] < count) {
      refuse("attention: there are ", count, " lengths, but ", args.offsets.shape[0],
             " offsets and ", args.table.shape[0], " rows of blocks.");
    }
    std::uint64_t kept = std::exchange(number, 0);
    if (count != std::ssize(listing.views) || args.causal != causal) kept = 0;
    causal = args.causal;
    listing.views.resize(static_cast<std::size_t>(count));
    Index end = integer_at(args.offsets, 0);
    check_bounds("attention: the first offset", end, 0, args.query.shape[0]);
    for (Index i = 0; i < count; ++i) {
      const Index first = std::exchange(end, integer_at(args.offsets, i + 1));
      check_bounds("attention: an offset", end, first, args.query.shape[0]);
      const Index length = end == first ? 0 : integer_at(args.lengths, i);
      check_bounds("attention: a length", length, 0, room);
      const Range places{length - (end - first), length};
      SequenceView& view = listing.views[i];
      if (view.places != places || view.first_token != first) kept = 0;
      view = {.places = places, .first_token = first, .keys = {0, length}};
    }
    number = kept != 0 ? kept : new_step_number();
  }

  void list_pages(const CheckedLayer& layer, const Pool& pool, const Integers<2>& table) {
    listing.cells.clear();
    listing.addresses.clear();
    for (const SequenceView& view : listing.views) {
      const Index row = std::ssize(listing.cells);
      const Range cells =
          PageGrid(layer.rule).cells_of(VisiblePages(view.rule(layer), view.places).recent_keys());
      listing.cells.push_back(cells);
      for (Index cell = cells.begin; cell < cells.end; ++cell) {
        const Index block = integer_at(table, row, cell / pool.per_block());
        check_bounds("attention: a block that holds visible keys", block, 0, pool.blocks() - 1);
        listing.addresses.push_back(pool.page(block, cell % pool.per_block()));
      }
    }
    listing.bind();
  }

  Listing listing;
  bool causal = true;
  std::uint64_t number = 0;
};

}  // namespace

std::int64_t page_tokens() { return kPageTokens; }

std::int64_t token_bytes(const Layer& layer) {
  return ceil_div(host_backend().page_bytes(checked_layer(layer)), kPageTokens * layer.kv_heads);
}

void store(const Layer& layer, const Blocks& blocks, const ConstTensor& key,
           const ConstTensor& value, const cuda::Integers<1>& slots) {
  const CheckedLayer checked = checked_layer(layer);
  const Pool pool(checked, blocks);
  Batch batch = checked_store(key, value, checked, slots.shape[0]);
  check_apart("store: blocks", blocks.bytes, "key", key);
  check_apart("store: blocks", blocks.bytes, "value", value);
  const Listing runs = list_runs(pool, slots);
  batch.sequences = runs.views;
  // Neighbours in a page share words, so two threads must not write to one page.
  const Threads threads{.count = repeats(runs.addresses) ? std::optional<Index>(1) : std::nullopt};
  host_backend().attend(batch, {.threads = &threads});
}

void attention(const Layer& layer, const Blocks& blocks, const AttentionArgs& args) {
  const StandardFloatMode mode;
  CheckedLayer checked = checked_layer(layer);
  if (!args.causal) {
    checked.rule = Rule(0, layer.window, std::nullopt, layer.window.value_or(kMaxLength) - 1);
  }
  const Pool pool(checked, blocks);
  Batch batch =
      checked_call({args.query, args.out, std::nullopt, args.scale, args.softcap, args.sinks},
                   checked, args.query.shape[0], layer.head_dim);
  batch.alibi_slopes =
      checked_slopes("attention: alibi_slopes", args.alibi_slopes, args.query.shape[1]);
  check_apart("attention: out", args.out, "blocks", blocks.bytes);

  // Taken out while in use, because `poll` may run code that calls attention itself.
  thread_local KeptStep idle;
  KeptStep step = std::exchange(idle, {});
  step.read(args, std::min(args.table.shape[1], kMaxLength / blocks.tokens) * blocks.tokens);
  step.list_pages(checked, pool, args.table);
  batch.sequences = step.listing.views;
  batch.step = step.number;
  const Threads threads;
  host_backend().attend(batch, {.threads = &threads, .poll = &args.poll});
  idle = std::move(step);
}

}  // namespace sinkwell::detail::packed
