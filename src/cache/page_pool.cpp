#include "cache/page_pool.h"

#include <algorithm>
#include <utility>

namespace sinkwell::detail {

PagePool::PagePool(std::unique_ptr<PageStore> store) : store_(std::move(store)) {}

std::byte* PagePool::take(Index bytes) {
  queue_.reserve(pages_.size() + 1 + stubs_);
  std::byte* memory = store_->allocate(bytes);
  try {
    Page& fresh = pages_[memory];
    fresh.memory = memory;
    fresh.bytes = bytes;
    retain(fresh);
  } catch (...) {
    store_->release(memory, bytes);
    throw;
  }
  bytes_taken_ += bytes;
  return memory;
}

void PagePool::retain(Page& page) noexcept {
  if (page.sequences++ > 0) return;
  bytes_in_use_ += page.bytes;
  page.heir = nullptr;  // This sequence may write other tokens into it.
  if (page.is_kept()) update(page);
}

void PagePool::release(Page& page) noexcept {
  if (--page.sequences > 0) return;
  bytes_in_use_ -= page.bytes;
  update(page);
}

void PagePool::pass_to_heir(Page& page) noexcept {
  auto own = pages_.extract(page.memory);
  auto other = pages_.extract(page.heir);
  std::swap(own.key(), other.key());
  std::swap(own.mapped().memory, other.mapped().memory);
  retain(pages_.insert(std::move(own)).position->second);
  release(pages_.insert(std::move(other)).position->second);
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
    gone.heir = nullptr;
    if (gone.sequences == 0 && gone.memory != nullptr) {
      bytes_taken_ -= gone.bytes;
      store_->release(gone.memory, gone.bytes);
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
