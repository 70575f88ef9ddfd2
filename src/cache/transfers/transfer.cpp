// Copies a transfer's pages, without the mutex and so beside steps.
#include <algorithm>
#include <functional>
#include <iterator>
#include <mutex>
#include <utility>

#include "cache/saved/crc32.h"
#include "cache/transfers/transfer_state.h"
#include "core/access.h"
#include "core/refusal.h"

namespace sinkwell::detail {
namespace {

TransferState& state_of(const Transfer& transfer) { return *Access::state(transfer, "Transfer"); }

/// Null if the page has given way. A checkpoint that is being loaded is of no use once any has.
Page* page_of(const TransferState& state, std::size_t list, Range positions, Index cell) {
  if (state.sequence) return state.sequence->lists()[list].page(cell);
  if (!state.checkpoint || !state.checkpoint->is_kept()) return nullptr;
  const KeptHistory& history = state.checkpoint->history;
  const bool is_held = state.is_loading ? !state.checkpoint->has_given_way
                                        : history.holds(history.lists[list], positions);
  return is_held ? history.lists[list].page(cell) : nullptr;
}

/// The arrays of so many tokens at the front of `rest`, which loses them.
TokenRows take_rows(const Layer& layer, Index tokens, std::span<std::byte>& rest) {
  const auto take = [&](Index bytes) {
    const auto taken = std::exchange(rest, rest.subspan(static_cast<std::size_t>(tokens * bytes)));
    return bytes > 0 ? taken.data() : nullptr;
  };
  const TokenParts<Index> sizes = token_bytes(layer);
  return {take(sizes.keys), take(sizes.key_scales), take(sizes.values), take(sizes.value_scales),
          take(sizes.key_outliers)};
}

/// Calls `copy(layer, page, positions, slots, rows)` for each page of a run, while it is borrowed.
template <class Copy>
Copied each_page(const TransferState& state, std::size_t place, std::span<std::byte> bytes,
                 const Copy& copy) {
  check_bounds("the run", static_cast<Index>(place), 0, std::ssize(state.runs) - 1);
  const PageRun run = state.runs[place];
  const Index size = state.groups->bytes_of(run);
  check_bounds("the size of a run's bytes", std::ssize(bytes), size, size);
  const PageGroup& group = (*state.groups)[run.group];
  const PageGrid grid(group.rule);
  const Range positions{run.begin, run.end};
  const Range slots = positions.shifted(grid.slot_of(run.begin) - run.begin);
  for (const std::size_t list : group.lists) {
    std::unique_lock lock(state.cache->mutex);
    Page* page = page_of(state, list, positions, grid.cell_of(run.begin));
    if (page == nullptr) return Copied::evicted;
    if (page->is_written) return Copied::being_written;
    const PageId id = page->id;
    page->borrow();
    const std::unique_ptr<Page, decltype(std::mem_fn(&Page::give_back))> loan(
        page, std::mem_fn(&Page::give_back));
    lock.unlock();
    const CheckedLayer& layer = state.cache->layer(state.cache->owners[list]);
    copy(layer, id, positions, slots, take_rows(layer.spec, positions.size(), bytes));
  }
  return Copied::done;
}

void end_load(TransferState& state) {
  if (!state.is_loading || !std::ranges::all_of(state.filled, std::identity())) {
    refuse<StateError>("This transfer is no load whose runs have all been copied in.");
  }
  state.is_loading = false;
}

}  // namespace

std::int64_t Transfer::length() const { return state_of(*this).length; }
std::int64_t Transfer::oldest_query() const { return state_of(*this).oldest_query; }
const std::vector<PageRun>& Transfer::runs() const { return state_of(*this).runs; }

bool Transfer::read_state(std::vector<std::byte>& state) const {
  const TransferState& own = state_of(*this);
  const std::scoped_lock lock(own.cache->mutex);
  if (!own.checkpoint || !own.checkpoint->is_kept()) return false;
  state = own.checkpoint->state;
  return true;
}

Copied Transfer::copy_out(std::size_t run, std::span<std::byte> to) const {
  const PageStore& store = state_of(*this).cache->pool.store();
  return each_page(
      *state_, run, to,
      [&](const CheckedLayer& layer, PageId page, Range /*positions*/, Range slots,
          const TokenRows& rows) { store.export_tokens(layer.spec, page, slots, rows); });
}

Copied Transfer::copy_in(std::size_t run, std::span<const std::byte> from) {
  TransferState& own = state_of(*this);
  if (!own.is_loading) refuse<StateError>("This transfer is no load.");
  const PageStore& store = own.cache->pool.store();
  // TokenRows serve both ways, and an import only reads them.
  const std::span bytes(const_cast<std::byte*>(from.data()), from.size());
  const Copied outcome = each_page(own, run, bytes,
                                   [&](const CheckedLayer& layer, PageId page, Range positions,
                                       Range slots, const TokenRows& rows) {
                                     store.import_tokens(layer.spec, rows, page, slots);
                                     store.summarise(layer, page, positions);
                                   });
  const std::scoped_lock lock(own.cache->mutex);
  own.filled[run] = outcome == Copied::done;
  return outcome;
}

bool Transfer::publish() {
  TransferState& own = state_of(*this);
  const std::scoped_lock lock(own.cache->mutex);
  if (!own.checkpoint || !own.checkpoint->is_kept() || own.checkpoint->has_given_way) return false;
  end_load(own);
  own.cache->prefixes->publish(std::move(own.checkpoint), own.tokens, own.name_space);
  return true;
}

Sequence Transfer::take_sequence() {
  TransferState& own = state_of(*this);
  const std::scoped_lock lock(own.cache->mutex);
  if (!own.sequence) refuse<StateError>("This transfer has no sequence.");
  end_load(own);
  return Access::wrap<Sequence>(std::move(own.sequence));
}

std::uint32_t checksum(std::span<const std::byte> bytes) { return saved::crc32(bytes); }

}  // namespace sinkwell::detail
