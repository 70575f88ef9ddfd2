#include "cache/page_pool.h"

#include <algorithm>
#include <utility>

namespace sinkwell::detail {

PagePool::PagePool(std::unique_ptr<PageStore> store) : store_(std::move(store)) {}

PageId PagePool::take(Index bytes) {
  const PageId id = store_->allocate(bytes);
  try {
    while (pages_.size() <= index_of(id)) {
      queue_.reserve(pages_.size() + 1 + stubs_);
      pages_.push_back(std::make_unique<Page>());
    }
  } catch (...) {
    store_->release(id);
    throw;
  }
  Page& fresh = page(id);
  fresh.id = id;
  fresh.bytes = bytes;
  retain(fresh);
  bytes_taken_ += bytes;
  return id;
}

void PagePool::retain(Page& page) noexcept {
  if (page.sequences++ > 0) return;
  bytes_in_use_ += page.bytes;
  page.heir = kNoPage;  // This sequence may write other tokens into it.
  if (page.is_kept()) update(page);
}

void PagePool::release(Page& page) noexcept {
  if (--page.sequences > 0) return;
  bytes_in_use_ -= page.bytes;
  update(page);
}

void PagePool::pass_to_heir(Page& page) noexcept {
  page.await_borrowers();
  Page& heir = this->page(page.heir);
  std::swap(pages_[index_of(page.id)], pages_[index_of(heir.id)]);
  std::swap(page.id, heir.id);
  retain(page);
  release(heir);
}

void PagePool::update(Page& page) noexcept {
  Page* next = &page;
  while (next != nullptr && !next->is_kept()) {
    Page& gone = *next;
    queue_.remove(gone);
    if (std::exchange(gone.is_counted, false)) bytes_kept_ -= gone.bytes;
    next = std::exchange(gone.previous, nullptr);
    if (next != nullptr) {
      --next->followers;
      next->used = std::max(next->used, gone.used);
    }
    gone.used = gone.kept_end = 0;
    gone.heir = kNoPage;
    if (gone.sequences == 0 && gone.id != kNoPage) {
      gone.await_borrowers();
      bytes_taken_ -= gone.bytes;
      store_->release(gone.id);
    }
  }
  if (next == nullptr) return;
  if (!std::exchange(next->is_counted, true)) bytes_kept_ += next->bytes;
  if (next->followers == 0) {
    queue_.put(*next);
  } else {
    queue_.remove(*next);
  }
}

void PagePool::expect_stubs(std::size_t count) {
  queue_.reserve(pages_.size() + count);
  stubs_ = count;
}

}  // namespace sinkwell::detail
