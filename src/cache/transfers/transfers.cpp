// Begins transfers.
#include <iterator>
#include <mutex>
#include <utility>

#include "cache/handles.h"
#include "cache/saved/layer_json.h"
#include "cache/transfers/sharing.h"
#include "cache/transfers/transfer_state.h"
#include "core/refusal.h"

namespace sinkwell::detail {
namespace {

/// Whole pages of full attention that end by `since` are left out.
void list_runs(TransferState& state, Index length, Index oldest_query, Index since = 0) {
  state.length = length;
  state.oldest_query = oldest_query;
  for (Index group = 0; group < std::ssize(*state.groups); ++group) {
    const PageGroup& own = (*state.groups)[group];
    for (const Range run : own.runs(length, oldest_query, own.rule.forgets() ? 0 : since)) {
      state.runs.push_back({group, run.begin, run.end});
    }
  }
}

History begin_load(TransferState& state, const Wanted& wanted, std::string_view call) {
  const Sharing sharing(*state.cache, *state.groups, wanted);
  state.length = std::ssize(wanted.tokens);
  state.oldest_query = wanted.oldest_query;
  state.runs = sharing.plan().missing;
  state.is_loading = true;
  state.filled.resize(state.runs.size());
  return sharing.take_pages(call);
}

}  // namespace

Transfers::Transfers(const PrefixIndex& index)
    : cache_(Access::state(index, "PrefixIndex")),
      index_(cache_->prefixes),
      groups_(std::make_shared<PageGroups>(*cache_)) {}

Prefixes& Transfers::index() const {
  if (index_.expired()) refuse<StateError>("The prefix index is gone.");
  return *cache_->prefixes;
}

std::string Transfers::layers() const { return saved::print_layers(saved::layers_of(*cache_)); }
std::int64_t Transfers::groups() const { return std::ssize(*groups_); }
std::int64_t Transfers::bytes_of(PageRun run) const { return groups_->bytes_of(run); }

PageRun Transfers::page_at(std::int64_t group, std::int64_t position) const {
  return groups_->page_at(group, position);
}

std::vector<Transfer> Transfers::from_checkpoints(std::span<const std::int64_t> tokens,
                                                  std::string_view name_space) const {
  // A transfer takes the mutex when it is destroyed, so they outlive the lock.
  std::vector<std::shared_ptr<TransferState>> states;
  {
    const std::scoped_lock lock(cache_->mutex);
    const auto checkpoints = index().along(tokens, name_space);
    states.reserve(checkpoints.size());
    for (const auto& checkpoint : checkpoints) {
      states.push_back(std::make_shared<TransferState>(cache_, groups_));
      states.back()->checkpoint = checkpoint;
      states.back()->length = checkpoint->history.length;
    }
  }
  std::vector<Transfer> transfers;
  Index since = 0;
  for (const auto& state : states) {
    list_runs(*state, state->length, state->length - 1, since);
    since = state->length;
    transfers.push_back(Access::wrap<Transfer>(state));
  }
  return transfers;
}

Transfer Transfers::from_sequence(const Sequence& sequence, std::span<const std::int64_t> tokens,
                                  std::string_view name_space) const {
  const auto state = std::make_shared<TransferState>(cache_, groups_);
  state->sequence = std::make_shared<SequenceState>(cache_);
  const std::scoped_lock lock(cache_->mutex);
  SequenceState& own = idle_in(*cache_, sequence, "swap_out");
  if (std::ssize(tokens) < own.length()) {
    refuse("swap_out: there are ", tokens.size(), " tokens, but the sequence has ", own.length(),
           ". Give its text from the first token on.");
  }
  check_origin(own.trail(), tokens, name_space, "swap_out");
  state->sequence->inherit(own);
  list_runs(*state, own.length(), state->sequence->history().oldest_query);
  return Access::wrap<Transfer>(state);
}

LoadPlan Transfers::plan(const Wanted& wanted) const {
  const std::scoped_lock lock(cache_->mutex);
  static_cast<void>(index());
  return Sharing(*cache_, *groups_, wanted).plan();
}

Transfer Transfers::to_checkpoint(const Wanted& wanted, std::span<const std::byte> state) const {
  const Index length = std::ssize(wanted.tokens);
  check_bounds("the length of a checkpoint", length, 1, kMaxLength);
  const auto own = std::make_shared<TransferState>(cache_, groups_);
  own->tokens.assign(wanted.tokens.begin(), wanted.tokens.end());
  own->name_space = wanted.name_space;
  const std::scoped_lock lock(cache_->mutex);
  Checkpoints& checkpoints = index().checkpoints();
  own->checkpoint = checkpoints.keep(begin_load(*own, wanted, "lookup"), length, state);
  if (!own->checkpoint)
    throw CapacityError("lookup: the prefix is beyond the index's max_bytes.", 0);
  checkpoints.touch(*own->checkpoint, length, cache_->pool.tick());
  checkpoints.trim(own->checkpoint);
  return Access::wrap<Transfer>(own);
}

Transfer Transfers::to_sequence(const Wanted& wanted) const {
  const auto own = std::make_shared<TransferState>(cache_, groups_);
  own->sequence = std::make_shared<SequenceState>(cache_);
  const std::scoped_lock lock(cache_->mutex);
  static_cast<void>(index());
  own->sequence->trail().start(wanted.tokens, wanted.name_space);
  own->sequence->adopt(begin_load(*own, wanted, "swap_in"));
  return Access::wrap<Transfer>(own);
}

}  // namespace sinkwell::detail
