#include "cache/page_pool.h"

#include <utility>

namespace sinkwell::detail {

PagePool::PagePool(std::unique_ptr<PageStore> store) : store_(std::move(store)) {}

std::byte* PagePool::take(Index bytes) {
  std::byte* page = store_->allocate(bytes);
  try {
    records_[page] = {.holders = {}, .bytes = bytes};
  } catch (...) {
    store_->release(page, bytes);
    throw;
  }
  bytes_taken_ += bytes;
  retain(page, Holder::sequence);
  return page;
}

void PagePool::retain(std::byte* page, Holder holder) noexcept {
  Record& record = records_.find(page)->second;
  if (record.holders.of(holder)++ == 0) bytes_.of(holder) += record.bytes;
}

void PagePool::release(std::byte* page, Holder holder) noexcept {
  Record& record = records_.find(page)->second;
  if (--record.holders.of(holder) == 0) bytes_.of(holder) -= record.bytes;
  if (record.holders.live + record.holders.kept > 0) return;
  bytes_taken_ -= record.bytes;
  store_->release(page, record.bytes);
}

Index PagePool::holders(std::byte* page, Holder holder) const noexcept {
  return records_.find(page)->second.holders.of(holder);
}

}  // namespace sinkwell::detail
