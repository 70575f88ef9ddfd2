#include "cache/prefixes.h"

#include <algorithm>
#include <iterator>
#include <new>
#include <utility>

#include "cache/budget.h"
#include "core/refusal.h"

namespace sinkwell::detail {
namespace {

PrefixOptions checked(const PrefixOptions& options) {
  if (options.interval) check_bounds("PrefixIndex: interval", *options.interval, 1, kMaxLength);
  if (options.max_bytes)
    check_bounds("PrefixIndex: max_bytes", *options.max_bytes, 0, kTooManyBytes);
  return options;
}

/// The namespace with its size in front, so that none is the start of another, and then the tokens.
std::vector<Index> key_of(std::string_view name_space, std::span<const Index> tokens) {
  std::vector<Index> key(1 + name_space.size() + tokens.size(), std::ssize(name_space));
  std::ranges::copy(tokens, std::ranges::copy(name_space, key.begin() + 1).out);
  return key;
}

}  // namespace

void Trail::cut(Index length) noexcept {
  std::erase_if(waiting, [length](const std::shared_ptr<Checkpoint>& checkpoint) {
    return !checkpoint->is_kept() || checkpoint->history.length > length;
  });
}

Prefixes::Prefixes(const PagePool& pool, Index rewind, const PrefixOptions& options)
    : pool_(&pool),
      rewind_(rewind),
      options_(checked(options)),
      checkpoints_(pool, options.max_bytes) {}

Index Prefixes::usable(const Checkpoint& checkpoint, Index common) const {
  if (options_.stateful) return checkpoint.history.length == common ? common : 0;
  return checkpoint.history.longest_prefix(common);
}

// A checkpoint also serves a text that leaves its own before its end, as far back as it holds keys.
// So this goes from the deepest branch towards the root, while a branch could still do better.
Prefixes::Match Prefixes::best_match(std::span<const Index> key, Index start) {
  Match best;
  std::vector<const TokenTree::Node*> queue;
  const TokenTree::Node* searched = nullptr;
  for (auto [top, depth] = tree_.closest(key); depth - start > best.length; depth = top->depth) {
    const Index common = depth - start;
    queue.assign(1, top);
    for (std::size_t next = 0; next < queue.size() && best.length < common; ++next) {
      const TokenTree::Node& node = *queue[next];
      const Index length = node.checkpoint ? usable(*node.checkpoint, common) : 0;
      if (length > best.length) best = {node.checkpoint.get(), length};
      for (const auto& [token, child] : node.children) {
        if (child.get() != searched) queue.push_back(child.get());
      }
    }
    searched = std::exchange(top, top->parent);
  }
  return best;
}

std::optional<History> Prefixes::lookup(std::span<const Index> tokens, std::string_view name_space,
                                        std::vector<std::byte>* state) {
  if (!tokens.empty()) tokens = tokens.first(tokens.size() - 1);
  const auto [checkpoint, length] =
      best_match(key_of(name_space, tokens), 1 + std::ssize(name_space));
  ++counts_.lookups;
  if (state != nullptr) state->clear();
  if (checkpoint == nullptr) return std::nullopt;
  History history = checkpoint->history.prefix(length, rewind_, Holder::sequence);
  if (state != nullptr) *state = checkpoint->state;
  checkpoints_.touch(*checkpoint);
  ++counts_.hits;
  counts_.hit_tokens += length;
  return history;
}

bool Prefixes::hold(const History& history, Trail& trail, Index length) {
  auto checkpoint = checkpoints_.keep(history.prefix(length, rewind_, Holder::checkpoint));
  if (!checkpoint) return false;
  trail.cut(history.length);
  trail.waiting.push_back(std::move(checkpoint));
  checkpoints_.trim();
  return true;
}

bool Prefixes::mark(const History& history, Trail& trail, Index length) {
  check_bounds("mark: length", length, 0, kMaxLength);
  if (length == 0) return true;
  const auto place = std::ranges::lower_bound(trail.marks, length);
  if (place == trail.marks.end() || *place != length) trail.marks.insert(place, length);
  if (length > history.length) return true;
  return history.longest_prefix(length) == length && hold(history, trail, length);
}

void Prefixes::capture(const History& history, Trail& trail, Index before) noexcept {
  // With full attention alone, any later checkpoint serves every shorter prefix too.
  const bool forgets = std::ranges::any_of(
      history.lists, [](const PageList& list) { return list.rule().reach() < kMaxLength; });
  const Index interval = options_.interval.value_or(0);
  const auto next_after = [&](Index length) {
    const auto mark = std::ranges::upper_bound(trail.marks, length);
    const Index marked = mark == trail.marks.end() ? kMaxLength + 1 : *mark;
    return forgets && interval > 0 ? std::min(marked, round_up(length + 1, interval)) : marked;
  };
  try {
    for (Index at = next_after(before); at <= history.length; at = next_after(at)) {
      hold(history, trail, at);
    }
  } catch (const std::bad_alloc&) {
    return;
  }
}

bool Prefixes::publish(const History& history, std::span<const Index> key, Index length,
                       std::span<const std::byte> state) {
  // Of two checkpoints for the same tokens, the one that can go further back stays.
  const Checkpoint* old = tree_.find(key);
  const bool old_is_deeper = old != nullptr && old->history.oldest_query < history.oldest_query;
  const History& source = old_is_deeper ? old->history : history;
  auto checkpoint = checkpoints_.keep(source.prefix(length, rewind_, Holder::checkpoint),
                                      {state.begin(), state.end()});
  if (!checkpoint) return false;
  TokenTree::Node& node = tree_.at(key);
  checkpoint->node = &node;
  node.checkpoint = std::move(checkpoint);
  return true;
}

bool Prefixes::insert(const History& history, Trail& trail, std::span<const Index> tokens,
                      std::string_view name_space,
                      std::optional<std::span<const std::byte>> state) {
  const Index length = std::ssize(tokens);
  if (length > history.length) {
    refuse("insert: there are ", length, " tokens, but the sequence has committed only ",
           history.length, ". Leave out those that have not been through a step.");
  }
  if (state.has_value() != options_.stateful) {
    refuse(state ? "insert: a state is given, but the index is not stateful. Make it with stateful."
                 : "insert: the index is stateful, but no state is given. Give the model's.");
  }
  if (trail.name_space && *trail.name_space != name_space) {
    refuse("insert: the sequence came from a lookup in another namespace. Give the same to both.");
  }
  if (length == 0) return true;

  const std::vector<Index> key = key_of(name_space, tokens);
  const auto key_to = [&](Index end) { return std::span(key).first(key.size() - (length - end)); };
  const auto is_named = [&](const std::shared_ptr<Checkpoint>& checkpoint) {
    const Index end = checkpoint->history.length;
    return end == length || (end < length && !options_.stateful);
  };
  trail.cut(history.length);
  const History* source = history.longest_prefix(length) == length ? &history : nullptr;
  for (const std::shared_ptr<Checkpoint>& checkpoint : trail.waiting) {
    const History& held = checkpoint->history;
    if (held.length < length) {
      if (is_named(checkpoint)) publish(held, key_to(held.length), held.length, {});
    } else if (held.longest_prefix(length) == length &&
               (source == nullptr || held.oldest_query < source->oldest_query)) {
      source = &held;
    }
  }
  const bool is_kept =
      source != nullptr && publish(*source, key, length, state.value_or(std::span<std::byte>()));
  std::erase_if(trail.waiting, is_named);
  checkpoints_.trim();
  return is_kept;
}

PrefixStats Prefixes::stats() const {
  PrefixStats stats = counts_;
  stats.checkpoints = checkpoints_.count();
  stats.evictions = checkpoints_.evictions();
  stats.bytes = checkpoints_.bytes();
  stats.idle_bytes = pool_->bytes_taken() - pool_->bytes_in_use();
  return stats;
}

}  // namespace sinkwell::detail
