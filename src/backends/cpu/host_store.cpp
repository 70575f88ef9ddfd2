#include "backends/cpu/host_store.h"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>

#include "backends/cpu/kernel.h"
#include "backends/cpu/page_format.h"
#include "backends/cpu/page_rows.h"
#include "backends/cpu/system_allocator.h"
#include "core/control_groups.h"

namespace sinkwell::cpu {
namespace {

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

std::unique_ptr<SlabAllocator> allocator_of(const CacheOptions& options) {
  if (options.allocator != nullptr) return checked_allocator(*options.allocator, kCacheLine);
  return std::make_unique<SystemAllocator>();
}

}  // namespace

HostStore::HostStore(const CacheOptions& options)
    : SlabStore(allocator_of(options),
                {.largest_slab = options.allocator == nullptr ? kLargestSlab : 0,
                 .budget = options.max_bytes.value_or(usable_memory()),
                 .poisons = true}),
      capacity_(usable_memory()) {}

Index HostStore::page_bytes(const Layer& layer) const { return cpu::page_bytes(layer); }

void HostStore::copy_tokens(const Layer& layer, PageId from, PageId to,
                            Index tokens) const noexcept {
  const PageFormat format = chosen_format(layer);
  for (Index head = 0; head < layer.kv_heads; ++head) {
    const Index offset = format.keys_offset(head);
    format.copy_tokens(address_of(from) + offset, address_of(to) + offset, tokens);
  }
}

void HostStore::copy_token(const Layer& layer, PageId from, Index from_slot, PageId to,
                           Index to_slot) const noexcept {
  const PageFormat format = chosen_format(layer);
  for (Index head = 0; head < layer.kv_heads; ++head) {
    const Index offset = format.keys_offset(head);
    format.copy_token(address_of(from) + offset, from_slot, address_of(to) + offset, to_slot);
  }
}

void HostStore::export_tokens(const Layer& layer, PageId page, Range slots,
                              const TokenRows& to) const {
  page_to_rows(layer, address_of(page), slots, to);
}

void HostStore::import_tokens(const Layer& layer, const TokenRows& from, PageId page,
                              Range slots) const {
  rows_to_page(layer, from, address_of(page), slots);
}

}  // namespace sinkwell::cpu
