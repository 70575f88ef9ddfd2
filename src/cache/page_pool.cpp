#include "cache/page_pool.h"

#include <utility>

namespace sinkwell::detail {

PagePool::PagePool(std::unique_ptr<PageStore> store) : store_(std::move(store)) {}

std::byte* PagePool::take(Index bytes) {
  std::byte* page = store_->allocate(bytes);
  try {
    records_[page] = {.holders = 1, .bytes = bytes};
  } catch (...) {
    store_->release(page, bytes);
    throw;
  }
  bytes_in_use_ += bytes;
  return page;
}

void PagePool::retain(std::byte* page) noexcept { ++records_.find(page)->second.holders; }

void PagePool::release(std::byte* page) noexcept {
  Record& record = records_.find(page)->second;
  if (--record.holders > 0) return;
  bytes_in_use_ -= record.bytes;
  store_->release(page, record.bytes);
}

bool PagePool::is_shared(std::byte* page) const noexcept {
  return records_.find(page)->second.holders > 1;
}

}  // namespace sinkwell::detail
