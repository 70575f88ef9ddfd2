#include "cache/checkpoints.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "cache/budget.h"

namespace sinkwell::detail {

Checkpoint::~Checkpoint() {
  if (is_kept()) keeper->unlink(*this);
}

Checkpoints::Checkpoints(const PagePool& pool, std::optional<Index> max_bytes)
    : pool_(&pool), max_bytes_(max_bytes.value_or(kTooManyBytes)) {}

std::shared_ptr<Checkpoint> Checkpoints::keep(History history, std::vector<std::byte> state) {
  if (history.bytes_of(history.length, history.oldest_query) + std::ssize(state) > max_bytes_) {
    return nullptr;
  }
  auto checkpoint = std::make_shared<Checkpoint>();
  checkpoint->history = std::move(history);
  checkpoint->state = std::move(state);
  checkpoint->place = by_age_.insert(by_age_.end(), checkpoint.get());
  checkpoint->keeper = this;
  state_bytes_ += std::ssize(checkpoint->state);
  return checkpoint;
}

void Checkpoints::touch(Checkpoint& checkpoint) noexcept {
  by_age_.splice(by_age_.end(), by_age_, checkpoint.place);
}

void Checkpoints::trim() noexcept {
  for (; bytes() > max_bytes_; ++evictions_) drop_oldest();
}

void Checkpoints::give_way() noexcept {
  // One whose pages are all in live sequences is in use right now, and would free nothing.
  for (Index left = count(); left > 0; --left) {
    Checkpoint& oldest = *by_age_.front();
    if (std::ranges::any_of(oldest.history.lists, &PageList::has_idle_page)) break;
    touch(oldest);
  }
  drop_oldest();
  ++evictions_;
}

void Checkpoints::clear() noexcept {
  while (!by_age_.empty()) drop_oldest();
}

void Checkpoints::unlink(Checkpoint& checkpoint) noexcept {
  state_bytes_ -= std::ssize(checkpoint.state);
  by_age_.erase(checkpoint.place);
  checkpoint.keeper = nullptr;
  checkpoint.history.lists.clear();
}

void Checkpoints::drop_oldest() noexcept {
  Checkpoint& oldest = *by_age_.front();
  unlink(oldest);
  if (oldest.node != nullptr) TokenTree::erase(*oldest.node);
}

}  // namespace sinkwell::detail
