#include "backends/slab_store.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <new>
#include <utility>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes) static_cast<void>(0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes) static_cast<void>(0)
#endif

namespace sinkwell {
namespace {

constexpr std::size_t kMostPages = std::numeric_limits<std::int32_t>::max();

void poison([[maybe_unused]] std::span<std::byte> memory) {
  ASAN_POISON_MEMORY_REGION(memory.data(), memory.size());
}

void unpoison([[maybe_unused]] std::span<std::byte> memory) {
  ASAN_UNPOISON_MEMORY_REGION(memory.data(), memory.size());
}

void make_room(std::vector<PageId>& pages, std::size_t count) {
  if (pages.capacity() < count) pages.reserve(2 * count);
}

}  // namespace

SlabStore::SlabStore(std::shared_ptr<SlabAllocator> allocator, const SlabOptions& options)
    : allocator_(std::move(allocator)), options_(options), next_slab_(options.first_slab) {}

SlabStore::~SlabStore() {
  while (!slabs_.empty()) free_slab(slabs_.begin());
}

std::span<std::byte> SlabStore::memory_of(PageId page) const {
  return {address_of(page), static_cast<std::size_t>(records_[index_of(page)].bytes)};
}

PageId SlabStore::allocate(Index bytes) {
  Spares& spares = spares_[bytes];
  if (spares.discarded == spares.pages.size()) {
    give_up_spares_beyond(options_.budget - bytes);
    if (spares.pages.empty()) {
      cut(bytes, spares);
    } else {
      --spares.discarded;
    }
    resident_ += bytes;
  }
  const PageId page = spares.pages.back();
  spares.pages.pop_back();
  records_[index_of(page)].is_held = true;
  if (options_.poisons) unpoison(memory_of(page));
  return page;
}

void SlabStore::release(PageId page) noexcept {
  Record& record = records_[index_of(page)];
  record.is_held = false;
  record.spares->pages.push_back(page);
  if (options_.poisons) poison(memory_of(page));
}

// All that can fail comes first. That includes room in the lists, so that freeing never allocates.
void SlabStore::cut(Index bytes, Spares& spares) {
  if (unused_ids_.empty()) {
    const std::size_t fresh = records_.size();
    if (fresh == kMostPages) throw std::bad_alloc();
    make_room(unused_ids_, fresh + 1);
    addresses_.reserve(fresh + 1);
    records_.emplace_back();
    unused_ids_.push_back(static_cast<PageId>(fresh));
  }
  make_room(spares.pages, spares.count + 1);
  if (std::ssize(uncut_) < bytes) add_slab(bytes);
  const PageId page = unused_ids_.back();
  slabs_.back().pages.push_back(page);

  unused_ids_.pop_back();
  records_[index_of(page)] = {.slab = std::prev(slabs_.end()), .spares = &spares, .bytes = bytes};
  addresses_.set(page, uncut_.data());
  uncut_ = uncut_.subspan(static_cast<std::size_t>(bytes));
  spares.pages.push_back(page);
  ++spares.count;
}

// Doubling keeps small caches small, and halving finds what room is left.
void SlabStore::add_slab(Index least_bytes) {
  Slabs added(1);
  std::span<std::byte>& memory = added.front().memory;
  const bool is_capped = options_.all_slabs != SlabOptions{}.all_slabs;
  for (Index bytes = std::min(next_slab_, options_.all_slabs - slab_bytes_); memory.empty();
       bytes /= 2) {
    memory = allocator_->allocate(
        std::max(is_capped ? round_down(bytes, least_bytes) : bytes, least_bytes));
    if (memory.empty() && bytes <= least_bytes) throw std::bad_alloc();
  }
  if (options_.poisons) poison(memory);
  next_slab_ = std::min(2 * std::ssize(memory), options_.largest_slab);
  uncut_ = memory;
  slab_bytes_ += std::ssize(memory);
  slabs_.splice(slabs_.end(), added);
}

void SlabStore::free_slab(Slabs::iterator slab) noexcept {
  for (const PageId page : slab->pages) {
    --std::exchange(records_[index_of(page)].spares, nullptr)->count;
    unused_ids_.push_back(page);
  }
  if (std::next(slab) == slabs_.end()) uncut_ = {};
  if (options_.poisons) unpoison(slab->memory);
  slab_bytes_ -= std::ssize(slab->memory);
  allocator_->deallocate(slab->memory);
  slabs_.erase(slab);
}

// Whole runs, because a page need not begin or end where one of the system's does.
void SlabStore::discard_free_runs(const Slab& slab) noexcept {
  std::byte* run = slab.memory.data();
  for (const PageId page : slab.pages) {
    if (!records_[index_of(page)].is_held) continue;
    const std::span<std::byte> held = memory_of(page);
    allocator_->discard({run, held.data()});
    run = held.data() + held.size();
  }
  allocator_->discard({run, slab.memory.data() + slab.memory.size()});
}

void SlabStore::trim() noexcept {
  const auto is_held = [this](PageId page) { return records_[index_of(page)].is_held; };
  const auto is_gone = [this](PageId page) { return records_[index_of(page)].spares == nullptr; };
  for (auto next = slabs_.begin(); next != slabs_.end();) {
    const auto slab = next++;
    // Also of a slab that goes, since the C library may keep what is freed.
    discard_free_runs(*slab);
    if (std::ranges::none_of(slab->pages, is_held)) free_slab(slab);
  }
  for (auto& [bytes, spares] : spares_) {
    resident_ -= bytes * static_cast<Index>(spares.pages.size() - spares.discarded);
    std::erase_if(spares.pages, is_gone);
    spares.discarded = spares.pages.size();
  }
  if (slabs_.empty()) next_slab_ = options_.first_slab;
}

// Only layers with different page sizes need this: spares of one size are no use to another.
void SlabStore::give_up_spares_beyond(Index budget) noexcept {
  for (auto& [bytes, spares] : spares_) {
    while (resident_ > budget && spares.discarded < spares.pages.size()) {
      PageId& page = spares.pages[spares.discarded];
      allocator_->discard(memory_of(page));
      resident_ -= bytes;
      if (const auto slab = records_[index_of(page)].slab; std::ssize(slab->memory) == bytes) {
        free_slab(slab);
        page = spares.pages.back();
        spares.pages.pop_back();
      } else {
        ++spares.discarded;
      }
    }
  }
}

}  // namespace sinkwell
