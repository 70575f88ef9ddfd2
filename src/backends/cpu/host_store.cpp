#include "backends/cpu/host_store.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <memory>

#include "backends/cpu/kernel.h"
#include "backends/cpu/page_format.h"
#include "backends/cpu/page_rows.h"
#include "core/control_groups.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes) static_cast<void>(0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes) static_cast<void>(0)
#endif

namespace sinkwell::cpu {
namespace {

constexpr Index kHugePage = Index{2} << 20;
constexpr Index kLargestSlab = Index{64} << 20;

Index physical_memory() {
  const Index pages = sysconf(_SC_PHYS_PAGES);
  return pages > 0 ? pages * sysconf(_SC_PAGESIZE) : std::numeric_limits<Index>::max();
}

/// Beyond its group's limit a process is killed, and no allocation fails first.
Index usable_memory() {
  static const std::optional<Index> kLimit = memory_limit();
  return std::min(physical_memory(), kLimit.value_or(std::numeric_limits<Index>::max()));
}

AlignedBuffer make_slab(Index bytes) {
  if (bytes < kHugePage) return {bytes, kCacheLine};
  AlignedBuffer slab(round_up(bytes, kHugePage), kHugePage);
#ifdef MADV_HUGEPAGE
  // Decode reads each byte once, so with small pages it would also miss the TLB every 4 KiB.
  madvise(slab.data(), static_cast<std::size_t>(slab.size()), MADV_HUGEPAGE);
#endif
  return slab;
}

void discard(void* memory, Index bytes) {
  const auto unit = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  auto size = static_cast<std::size_t>(bytes);
  if (std::align(unit, unit, memory, size) != nullptr) {
    madvise(memory, size / unit * unit, MADV_DONTNEED);
  }
}

}  // namespace

HostStore::HostStore(std::optional<Index> max_bytes)
    : capacity_(usable_memory()), budget_(max_bytes.value_or(capacity_)) {}

Index HostStore::page_bytes(const Layer& layer) const { return cpu::page_bytes(layer); }

std::byte* HostStore::allocate(Index bytes) {
  Spares& spares = spares_[bytes];
  if (spares.pages.empty()) {
    // Room for every page of this size, so that `release` never allocates.
    if (spares.pages.capacity() <= spares.ever_cut) spares.pages.reserve(2 * spares.ever_cut + 1);
    spares.pages.push_back(cut(bytes));
    ++spares.ever_cut;
    spares.discarded = 1;
  }
  std::byte* page = spares.pages.back();
  spares.pages.pop_back();
  ASAN_UNPOISON_MEMORY_REGION(page, bytes);
  if (spares.discarded > spares.pages.size()) {
    --spares.discarded;
    resident_ += bytes;
    discard_spares_beyond_budget();
  }
  return page;
}

void HostStore::release(std::byte* page, Index bytes) noexcept {
  spares_.find(bytes)->second.pages.push_back(page);
  ASAN_POISON_MEMORY_REGION(page, bytes);
}

std::byte* HostStore::cut(Index bytes) {
  const Index last = slabs_.empty() ? 0 : slabs_.back().size();
  if (last - cut_from_last_slab_ < bytes) {
    // Doubling keeps small caches small. What is never cut from a slab is never touched.
    slabs_.push_back(make_slab(std::max(bytes, std::min(2 * last, kLargestSlab))));
    cut_from_last_slab_ = 0;
    // Under ASan, touching a page that nobody holds is then an error.
    ASAN_POISON_MEMORY_REGION(slabs_.back().data(), slabs_.back().size());
  }
  std::byte* page = slabs_.back().data() + cut_from_last_slab_;
  cut_from_last_slab_ += bytes;
  return page;
}

// Only layers with different page sizes get here: spares of one size are no use to another.
void HostStore::discard_spares_beyond_budget() noexcept {
  for (auto& [bytes, spares] : spares_) {
    while (resident_ > budget_ && spares.discarded < spares.pages.size()) {
      discard(spares.pages[spares.discarded++], bytes);
      resident_ -= bytes;
    }
  }
}

void HostStore::copy_tokens(const Layer& layer, const std::byte* from, std::byte* to,
                            Index tokens) const noexcept {
  const PageFormat format = chosen_format(layer);
  for (Index head = 0; head < layer.kv_heads; ++head) {
    const Index offset = format.keys_offset(head);
    format.copy_tokens(from + offset, to + offset, tokens);
  }
}

void HostStore::copy_token(const Layer& layer, const std::byte* from, Index from_slot,
                           std::byte* to, Index to_slot) const noexcept {
  const PageFormat format = chosen_format(layer);
  for (Index head = 0; head < layer.kv_heads; ++head) {
    const Index offset = format.keys_offset(head);
    format.copy_token(from + offset, from_slot, to + offset, to_slot);
  }
}

void HostStore::export_tokens(const Layer& layer, const std::byte* page, Range slots,
                              const TokenRows& to) const {
  page_to_rows(layer, page, slots, to);
}

void HostStore::import_tokens(const Layer& layer, const TokenRows& from, std::byte* page,
                              Range slots) const {
  rows_to_page(layer, from, page, slots);
}

}  // namespace sinkwell::cpu
