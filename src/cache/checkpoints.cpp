#include "cache/checkpoints.h"

#include <algorithm>
#include <iterator>
#include <new>
#include <utility>

#include "cache/budget.h"

namespace sinkwell::detail {
namespace {

using Node = TokenTree::Node;

template <class Visit>
void each_page(Checkpoint& checkpoint, Index length, const Visit& visit) {
  for (const KeptList& list : checkpoint.history.lists) list.each_page(length, visit);
  if (checkpoint.stub.is_kept()) visit(checkpoint.stub);
}

bool has_pages(const KeptHistory& history) {
  return history.bytes_of(history.length, history.oldest_query) > 0;
}

void narrow(KeptHistory& history, Index length, Index oldest_query) noexcept {
  history.length = length;
  history.oldest_query = oldest_query;
  if (history.holds_everything()) history.oldest_query = 0;
  for (KeptList& list : history.lists) list.narrow(history.keys(list.rule()));
}

/// The first query that sees nothing of a page, or `length + 1` if none up to `length` does.
Index first_query_past(const Page& page, Index length) {
  if (page.rule->is_sink(page.begin)) return length + 1;
  return 1 + longest_within(page.positions().end - 1, length,
                            [&](Index query) { return page.rule->recent_keys(query).begin; });
}

/// Whether the next checkpoint above this one has its first `length` tokens, on the same pages.
bool is_covered(const Checkpoint& checkpoint, Index length) {
  const KeptHistory& own = checkpoint.history;
  const Index depth = checkpoint.node->depth - (own.length - length);
  for (const Node* node = checkpoint.node->parent; node->depth >= depth; node = node->parent) {
    if (!node->checkpoint) continue;
    const KeptHistory& other = node->checkpoint->history;
    const auto last = [length](const KeptList& list) { return list.last_page(length); };
    return other.oldest_query <= own.oldest_query &&
           std::ranges::equal(own.lists, other.lists, {}, last, last);
  }
  return false;
}

/// In place of any that is there.
void install(Node& node, std::shared_ptr<Checkpoint> checkpoint) noexcept {
  if (node.checkpoint) node.checkpoint->node = nullptr;
  checkpoint->node = &node;
  const Index oldest = checkpoint->history.oldest_query;
  TokenTree::set(node, std::move(checkpoint), oldest);
}

/// Of two checkpoints for the same tokens, the better goes further back, or else stays longer.
auto worth_of(const KeptHistory& history) {
  std::pair weakest{Page::Rank::spared, Index{0}};
  for (const KeptList& list : history.lists) {
    const Page* last = list.last_page(history.length);
    if (last != nullptr) weakest = std::min(weakest, {last->rank(), last->used});
  }
  return std::pair(-history.oldest_query, weakest);
}

}  // namespace

Checkpoint::~Checkpoint() {
  if (is_kept()) keeper->unlink(*this);
}

Checkpoints::Checkpoints(PagePool& pool, Index rewind, std::optional<Index> max_bytes,
                         bool is_stateful)
    : pool_(&pool),
      rewind_(rewind),
      max_bytes_(max_bytes.value_or(kTooManyBytes)),
      is_stateful_(is_stateful) {}

void Checkpoints::enlist(Checkpoint& checkpoint) {
  KeptHistory& history = checkpoint.history;
  if (history.holds_everything()) history.oldest_query = 0;
  Page& stub = checkpoint.stub;
  stub.is_state = has_pages(history);
  stub.begin = history.length;
  if (!checkpoint.state.empty() || !stub.is_state) stub.checkpoints.push_back(&checkpoint);
  pool_->expect_stubs(all_.size() + 1);
  checkpoint.place = all_.insert(all_.end(), &checkpoint);
  checkpoint.keeper = this;
  state_bytes_ += std::ssize(checkpoint.state);
  pool_->update(stub);
}

void Checkpoints::publish(Node& node, std::shared_ptr<Checkpoint> checkpoint) const noexcept {
  if (node.checkpoint) {
    if (node.checkpoint->pins > 0) return;
    if (!is_stateful_ && worth_of(node.checkpoint->history) > worth_of(checkpoint->history)) return;
  }
  install(node, std::move(checkpoint));
}

void Checkpoints::touch(Checkpoint& checkpoint, Index length, Index time) noexcept {
  each_page(checkpoint, length, [&](Page& page) {
    if (page.used >= time) return;
    page.used = time;
    pool_->update(page);
  });
}

void Checkpoints::spare(Checkpoint& checkpoint, Index change) noexcept {
  each_page(checkpoint, checkpoint.history.length, [&](Page& page) {
    page.spared += change;
    pool_->update(page);
  });
}

std::shared_ptr<Checkpoint> Checkpoints::pin(Node& node, const Checkpoint& source, Index length) {
  std::shared_ptr<Checkpoint> pinned = node.checkpoint;
  if (!pinned || (pinned.get() != &source && pinned->pins == 0)) {
    pinned = keep(source.history, length, source.state);
    install(node, pinned);
  }
  if (pinned->pins++ == 0) spare(*pinned, 1);
  return pinned;
}

void Checkpoints::unpin(Checkpoint& checkpoint) noexcept {
  if (--checkpoint.pins == 0) spare(checkpoint, -1);
}

void Checkpoints::evict_unspared() noexcept {
  while (bytes() > max_bytes_) {
    Page& page = *pool_->first_to_give_way();
    if (page.rank() == Page::Rank::spared) return;
    take_back(page, page.begin);
  }
}

void Checkpoints::trim(const std::shared_ptr<Checkpoint>& spared) noexcept {
  if (spared && bytes() > max_bytes_) {
    spare(*spared, 1);
    evict_unspared();
    spare(*spared, -1);
  }
  evict_unspared();
}

bool Checkpoints::give_way() noexcept {
  Page* page = pool_->first_to_give_way();
  if (page == nullptr || page->rank() != Page::Rank::idle) return false;
  take_back(*page, page->begin);
  return true;
}

void Checkpoints::take_back(Page& page, Index from) noexcept {
  std::list<Checkpoint*>& holders = page.checkpoints;
  const bool is_stub = page.id == kNoPage;
  // Each goes to the end of the list, since it may keep the page, and may remove others.
  for (std::size_t left = holders.size(); left > 0 && !holders.empty(); --left) {
    Checkpoint& checkpoint = *holders.front();
    holders.splice(holders.end(), holders, holders.begin());
    if (!is_stub && checkpoint.history.length <= from) continue;
    if (!std::exchange(checkpoint.has_given_way, true)) ++evictions_;
    if (is_stub) return drop(checkpoint);
    cut(checkpoint, page, from);
  }
  page.kept_end = std::min(page.kept_end, from);
}

// The lengths up to `from` do without the page, and so do those whose window has passed it.
void Checkpoints::cut(Checkpoint& checkpoint, const Page& page, Index from) noexcept {
  KeptHistory& history = checkpoint.history;
  Node* node = checkpoint.node;
  Index head = history.longest_prefix(from);
  if (node != nullptr && head > 0 && (is_stateful_ || is_covered(checkpoint, head))) head = 0;
  const Index oldest = first_query_past(page, history.length);
  if (oldest > history.length) return shorten(checkpoint, head);
  if (node != nullptr && head > 0) branch_off(checkpoint, head);
  narrow(history, history.length, oldest);
  if (!has_pages(history)) return drop(checkpoint);
  if (node != nullptr) TokenTree::set(*node, node->checkpoint, history.oldest_query);
}

// Eviction cannot fail. Without memory for the bookkeeping, these two keep nothing.
void Checkpoints::branch_off(const Checkpoint& checkpoint, Index length) noexcept {
  try {
    Node& node = TokenTree::above(*checkpoint.node, checkpoint.history.length - length);
    std::shared_ptr<Checkpoint> head = keep(checkpoint.history, length);
    if (!head || !has_pages(head->history)) return;
    head->has_given_way = true;
    publish(node, std::move(head));
  } catch (const std::bad_alloc&) {
    return;
  }
}

void Checkpoints::shorten(Checkpoint& checkpoint, Index length) noexcept {
  KeptHistory& history = checkpoint.history;
  if (length == 0) return drop(checkpoint);
  const Index lost = history.length - length;
  narrow(history, length, std::min(history.oldest_query, length));
  if (!has_pages(history)) return drop(checkpoint);
  if (checkpoint.node == nullptr) return;
  try {
    Node& upper = TokenTree::above(*checkpoint.node, lost);
    Node& lower = *std::exchange(checkpoint.node, nullptr);
    publish(upper, lower.checkpoint);
    TokenTree::erase(lower);
  } catch (const std::bad_alloc&) {
    drop(checkpoint);
  }
}

void Checkpoints::drop_unpinned() noexcept {
  if (std::ranges::none_of(all_, [](const Checkpoint* each) { return each->pins > 0; }))
    return clear();
  // The latest first, since dropping an early one has the nodes above it look further down.
  for (auto end = all_.end(); end != all_.begin();) {
    Checkpoint& checkpoint = **std::prev(end);
    if (checkpoint.pins == 0) {
      drop(checkpoint);
    } else {
      --end;
    }
  }
}

void Checkpoints::clear() noexcept {
  while (!all_.empty()) {
    Checkpoint& last = *all_.back();
    if (last.pins > 0) spare(last, -1);
    last.node = nullptr;
    unlink(last);
  }
  tree_.clear();
}

void Checkpoints::unlink(Checkpoint& checkpoint) noexcept {
  state_bytes_ -= std::ssize(checkpoint.state);
  checkpoint.state = std::vector<std::byte>();
  all_.erase(checkpoint.place);
  checkpoint.keeper = nullptr;
  checkpoint.history.lists.clear();
  checkpoint.stub.checkpoints.clear();
  pool_->update(checkpoint.stub);
}

void Checkpoints::drop(Checkpoint& checkpoint) noexcept {
  unlink(checkpoint);
  if (checkpoint.node != nullptr) TokenTree::erase(*std::exchange(checkpoint.node, nullptr));
}

}  // namespace sinkwell::detail
