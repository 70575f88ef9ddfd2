#include "backends/cpu/host_store.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>

#include "backends/cpu/file_allocator.h"
#include "backends/cpu/kernel.h"
#include "backends/cpu/page_format.h"
#include "backends/cpu/page_rows.h"
#include "backends/cpu/summaries.h"
#include "backends/cpu/system_allocator.h"
#include "core/control_groups.h"
#include "core/float_mode.h"
#include "core/refusal.h"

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

Index capacity_of(const CacheOptions& options) {
  if (!options.page_folder) return usable_memory();
  std::error_code unknown;  // Then it is the largest number.
  const std::uintmax_t bytes = std::filesystem::space(*options.page_folder, unknown).capacity;
  return static_cast<Index>(std::min<std::uintmax_t>(bytes, std::numeric_limits<Index>::max()));
}

std::unique_ptr<SlabAllocator> allocator_of(const CacheOptions& options) {
  if (options.page_folder && options.allocator != nullptr) {
    refuse("Cache: both page_folder and allocator are given. Give one.");
  }
  if (options.page_folder) return std::make_unique<FileAllocator>(*options.page_folder);
  if (options.allocator != nullptr) return checked_allocator(*options.allocator, kCacheLine);
  return std::make_unique<SystemAllocator>();
}

}  // namespace

HostStore::HostStore(const CacheOptions& options)
    : SlabStore(allocator_of(options),
                {.largest_slab = options.allocator == nullptr ? kLargestSlab : 0,
                 .budget = options.max_bytes.value_or(capacity_of(options)),
                 .poisons = true}),
      capacity_(capacity_of(options)),
      owner_(options.page_folder ? getpid() : 0) {}

void HostStore::require_healthy() const {
  if (owner_ == 0 || owner_ == getpid()) return;
  refuse<StateError>("This cache has a page_folder, and its pages are those of the process that ",
                     "made it. A forked child needs a cache of its own.");
}

const char* HostStore::medium() const {
  return owner_ == 0 ? PageStore::medium() : "the disk of page_folder";
}

Index HostStore::page_bytes(const Layer& layer) const {
  return PageFormat(layer, PanelOrder::strips).bytes;
}

// Only the choice of a kernel can throw, and it has succeeded once a page holds a token.
// NOLINTBEGIN(bugprone-exception-escape)
void HostStore::copy_tokens(const Layer& layer, PageId from, PageId to,
                            Index tokens) const noexcept {
  const PageFormat format = chosen_format(layer);
  for (Index head = 0; head < layer.kv_heads; ++head) {
    const Index offset = format.keys_offset(head);
    format.copy_tokens(address_of(from) + offset, address_of(to) + offset, tokens);
  }
  std::copy(address_of(from) + format.first_summary, address_of(from) + format.bytes,
            address_of(to) + format.first_summary);
}

void HostStore::copy_token(const Layer& layer, PageId from, Index from_slot, PageId to,
                           Index to_slot) const noexcept {
  const PageFormat format = chosen_format(layer);
  for (Index head = 0; head < layer.kv_heads; ++head) {
    const Index offset = format.keys_offset(head);
    format.copy_token(address_of(from) + offset, from_slot, address_of(to) + offset, to_slot);
  }
}

void HostStore::summarise(const CheckedLayer& layer, PageId page, Range positions) const noexcept {
  if (!layer.spec.recall) return;
  const StandardFloatMode mode;
  summarise_page(layer, chosen_format(layer.spec), address_of(page), {0, layer.spec.kv_heads},
                 positions);
}
// NOLINTEND(bugprone-exception-escape)

void HostStore::export_tokens(const Layer& layer, PageId page, Range slots,
                              const TokenRows& to) const {
  require_healthy();
  page_to_rows(layer, address_of(page), slots, to);
}

void HostStore::import_tokens(const Layer& layer, const TokenRows& from, PageId page,
                              Range slots) const {
  require_healthy();
  rows_to_page(layer, from, address_of(page), slots);
}

}  // namespace sinkwell::cpu
