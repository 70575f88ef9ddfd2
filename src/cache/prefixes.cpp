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

/// How deep in the tree the first token lies.
Index start_of(std::string_view name_space) { return 1 + std::ssize(name_space); }

/// A lookup leaves the last token to be computed, for its logits.
std::span<const Index> but_last(std::span<const Index> tokens) {
  return tokens.first(tokens.size() - (tokens.empty() ? 0 : 1));
}

}  // namespace

void check_origin(const Trail& trail, std::span<const Index> tokens, std::string_view name_space,
                  std::string_view call) {
  if (!trail.origin) return;
  if (trail.origin->name_space != name_space) {
    refuse(call, ": the sequence came from a lookup in another namespace. Give the same to both.");
  }
  const auto found = std::span(trail.origin->tokens).first(trail.found);
  const auto [given, held] = std::ranges::mismatch(tokens, found);
  if (given != tokens.end() && held != found.end()) {
    refuse(call, ": token ", given - tokens.begin(), " is ", *given, ", but the sequence came ",
           "from a lookup that found ", *held, " there. Give its text from the first token on.");
  }
}

Prefixes::Prefixes(PagePool& pool, Index rewind, const PrefixOptions& options)
    : pool_(&pool),
      rewind_(rewind),
      options_(checked(options)),
      checkpoints_(pool, rewind, options.max_bytes, options.stateful) {}

Index Prefixes::usable(const Checkpoint& checkpoint, Index common) const {
  const KeptHistory& history = checkpoint.history;
  for (const KeptList& list : history.lists) {
    // Another thread may be storing into it, and tokens can share a byte.
    const Page* last = list.last_page(history.length);
    if (last != nullptr && last->is_written) common = std::min(common, last->begin);
  }
  if (options_.stateful) return history.length == common ? common : 0;
  return history.longest_prefix(common);
}

TokenTree::Branch Prefixes::closest(std::span<const Index> tokens, std::string_view name_space) {
  return TokenTree::closest(checkpoints_.root(), key_of(name_space, tokens));
}

// A checkpoint also serves a text that leaves its own before its end, as far back as it holds keys.
// So this goes from the deepest branch towards the root, while a branch could still do better.
Prefixes::Match Prefixes::best_match(TokenTree::Branch branch, Index start) const {
  Match best;
  for (auto [node, depth] = branch; depth - start > best.length; depth = node->depth) {
    for (Checkpoint* checkpoint : {node->own.checkpoint, node->furthest.checkpoint}) {
      const Index length = checkpoint != nullptr ? usable(*checkpoint, depth - start) : 0;
      if (length > best.length) best = {checkpoint, length};
    }
    node = node->parent;
  }
  return best;
}

// The checkpoints on the way to a text are as recent as the text, so they outlast it. Those that
// have nothing beyond what `used` has are left to age.
void Prefixes::touch_path(TokenTree::Branch branch, Match used, Index time) {
  if (used.checkpoint != nullptr) checkpoints_.touch(*used.checkpoint, used.length, time);
  const bool covers = used.checkpoint != nullptr && !options_.stateful;
  const Index covered = covers ? used.checkpoint->history.oldest_query : kMaxLength + 1;
  for (const Node* node = branch.node; node != nullptr; node = node->parent) {
    if (node->depth <= branch.common && node->own.oldest < covered) {
      checkpoints_.touch(*node->checkpoint, node->checkpoint->history.length, time);
    }
  }
}

std::optional<History> Prefixes::lookup(Trail& trail, std::span<const Index> tokens,
                                        std::string_view name_space,
                                        std::vector<std::byte>* state) {
  const auto branch = closest(but_last(tokens), name_space);
  const auto [checkpoint, length] = best_match(branch, start_of(name_space));
  trail.start(tokens.first(length), name_space);
  trail.used = pool_->tick();
  ++counts_.lookups;
  if (state != nullptr) state->clear();
  if (checkpoint == nullptr) return std::nullopt;
  History history = checkpoint->history.prefix(length, rewind_);
  if (state != nullptr) *state = checkpoint->state;
  touch_path(branch, {checkpoint, length}, trail.used);
  ++counts_.hits;
  counts_.hit_tokens += length;
  return history;
}

PrefixMatch Prefixes::match(std::span<const Index> tokens, std::string_view name_space) {
  const auto [checkpoint, length] =
      best_match(closest(but_last(tokens), name_space), start_of(name_space));
  if (checkpoint == nullptr) return {};
  const KeptHistory& history = checkpoint->history;
  Index bytes = 0;
  for (const KeptList& list : history.lists) {
    bytes += list.idle_bytes(held_keys(list.rule(), length, history.oldest_of(length, rewind_)));
  }
  return {length, bytes};
}

Pinned Prefixes::pin(std::span<const Index> tokens, std::string_view name_space) {
  const auto branch = closest(tokens, name_space);
  const auto [found, length] = best_match(branch, start_of(name_space));
  if (found == nullptr) return {};
  touch_path(branch, {found, length}, pool_->tick());
  Node& node = TokenTree::above(*branch.node, branch.node->depth - start_of(name_space) - length);
  const Checkpoint& held = node.checkpoint && node.checkpoint->pins > 0 ? *node.checkpoint : *found;
  History history = held.history.prefix(length, rewind_);
  return {checkpoints_.pin(node, held, length), std::move(history)};
}

std::vector<std::shared_ptr<Checkpoint>> Prefixes::along(std::span<const Index> tokens,
                                                         std::string_view name_space) {
  std::vector<std::shared_ptr<Checkpoint>> found;
  const auto [deepest, common] = closest(tokens, name_space);
  for (const Node* node = deepest; node != nullptr; node = node->parent) {
    if (node->depth <= common && node->checkpoint) found.push_back(node->checkpoint);
  }
  std::ranges::reverse(found);
  return found;
}

std::vector<Relative> Prefixes::relatives(std::span<const Index> tokens,
                                          std::string_view name_space) {
  std::vector<Relative> found;
  const Index start = start_of(name_space);
  for (auto [node, depth] = closest(tokens, name_space); depth > start; depth = node->depth) {
    for (Checkpoint* checkpoint : {node->own.checkpoint, node->furthest.checkpoint}) {
      if (checkpoint != nullptr && (found.empty() || found.back().checkpoint != checkpoint)) {
        found.push_back({checkpoint, depth - start});
      }
    }
    node = node->parent;
  }
  return found;
}

void Prefixes::publish(std::shared_ptr<Checkpoint> checkpoint, std::span<const Index> tokens,
                       std::string_view name_space) {
  Node& node = TokenTree::at(checkpoints_.root(), key_of(name_space, tokens));
  checkpoints_.touch(*checkpoint, std::ssize(tokens), pool_->tick());
  checkpoints_.publish(node, std::move(checkpoint));
}

bool Prefixes::hold(const History& history, Trail& trail, Index length) {
  const auto checkpoint = checkpoints_.keep(history, length);
  if (!checkpoint) return false;
  if (trail.used == 0) trail.used = pool_->tick();
  checkpoints_.touch(*checkpoint, length, trail.used);
  // One that was taken there earlier may go further back.
  const auto old = trail.waiting.read().find(length);
  if (old != trail.waiting.read().end() && old->second->is_kept()) {
    const KeptHistory& held = old->second->history;
    if (held.length == length && held.oldest_query < checkpoint->history.oldest_query) return true;
  }
  trail.add(checkpoint);
  checkpoints_.trim(checkpoint);
  return true;
}

bool Prefixes::mark(const History& history, Trail& trail, Index length) {
  check_bounds("mark: length", length, 0, kMaxLength);
  if (length == 0) return true;
  trail.marks.write().insert(length);
  trail.used = pool_->tick();
  if (length > history.length) return true;
  return history.longest_prefix(length) == length && hold(history, trail, length);
}

void Prefixes::capture(const History& history, Trail& trail, Index before) noexcept {
  // With full attention alone, any later checkpoint serves every shorter prefix too.
  const bool forgets = std::ranges::any_of(history.lists, &PageList::forgets);
  const Index interval = options_.interval.value_or(0);
  const auto& marks = trail.marks.read();
  const auto next_after = [&](Index length) {
    const auto mark = marks.upper_bound(length);
    const Index marked = mark == marks.end() ? kMaxLength + 1 : *mark;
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

// Each goes on from the node of the one before, so that the key is read once. Returns the last.
Prefixes::Node& Prefixes::publish_passed(const Trail& trail, std::span<const Index> key,
                                         Index length) {
  Node* node = &checkpoints_.root();
  for (const auto& [passed, waiting] : trail.waiting.read()) {
    if (passed >= length || options_.stateful) break;
    if (!waiting->is_kept()) continue;
    const Index end = waiting->history.length;
    // A fork may have named it already, and in another namespace.
    auto checkpoint = waiting->node == nullptr ? waiting : checkpoints_.keep(waiting->history, end);
    if (!checkpoint) continue;
    node = &TokenTree::at(*node, key.first(key.size() - (length - end)));
    checkpoints_.publish(*node, std::move(checkpoint));
  }
  return *node;
}

// From whichever goes furthest back: the sequence, the next checkpoint that it has passed, or the
// `old` one of these tokens.
std::shared_ptr<Checkpoint> Prefixes::keep_end(const History& history, const Trail& trail,
                                               const Checkpoint* old, Index length,
                                               std::span<const std::byte> state) {
  const auto& waiting = trail.waiting.read();
  const auto next =
      std::find_if(waiting.lower_bound(length), waiting.end(), [=](const auto& entry) {
        return entry.second->is_kept() && entry.second->history.length >= length;
      });
  const KeptHistory* source = nullptr;
  Index oldest = history.longest_prefix(length) == length ? history.oldest_query : kMaxLength + 1;
  if (history.holds_everything()) oldest = 0;
  const Checkpoint* passed = next == waiting.end() ? nullptr : next->second.get();
  for (const Checkpoint* other : {passed, old}) {
    if (other != nullptr && other->history.oldest_query < oldest &&
        other->history.longest_prefix(length) == length) {
      source = &other->history;
      oldest = source->oldest_query;
    }
  }
  if (source != nullptr) return checkpoints_.keep(*source, length, state);
  return oldest <= kMaxLength ? checkpoints_.keep(history, length, state) : nullptr;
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
  check_origin(trail, tokens, name_space, "insert");
  if (length == 0) return true;

  const std::vector<Index> key = key_of(name_space, tokens);
  auto& waiting = trail.waiting.write();
  Node& passed = publish_passed(trail, key, length);
  TokenTree::Branch branch = TokenTree::closest(passed, key);
  const bool is_known = branch.common == std::ssize(key) && branch.common == branch.node->depth;
  auto end = keep_end(history, trail, is_known ? branch.node->own.checkpoint : nullptr, length,
                      state.value_or(std::span<std::byte>()));
  trail.used = pool_->tick();
  if (end) {
    branch = {&TokenTree::at(passed, key), std::ssize(key)};
    checkpoints_.touch(*end, length, trail.used);
    checkpoints_.publish(*branch.node, end);
    end = branch.node->checkpoint;
  }
  touch_path(branch, {end.get(), length}, trail.used);
  waiting.erase(options_.stateful ? waiting.lower_bound(length) : waiting.begin(),
                waiting.upper_bound(length));
  checkpoints_.trim(end);
  return end && end->is_kept() && end->history.length == length;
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
