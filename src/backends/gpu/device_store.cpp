#include "backends/gpu/device_store.h"

#include <iterator>
#include <set>
#include <vector>

#include "core/refusal.h"

namespace sinkwell::gpu {
namespace {

constexpr Index kSmallestSlab = Index{2} << 20;
constexpr Index kLargestSlab = Index{256} << 20;

std::uint8_t small(Index slots) { return static_cast<std::uint8_t>(slots); }

std::vector<std::byte> host_page(const Layer& layer) {
  return std::vector<std::byte>(static_cast<std::size_t>(format_of(layer).bytes()));
}

Index capacity_of(Queue& queue) {
  const Queue::Hold hold(queue);
  return queue.runtime().memory_bytes();
}

/// Whether the allocator hands out and takes back memory without a wait for the device.
bool is_in_order(const PageAllocator* supplied) { return supplied == nullptr || supplied->stream; }

// A device cannot give up part of a slab. So with a budget and pages of several sizes, each page is
// a slab of its own, and a spare one can make way for one of another size.
SlabOptions slab_options(const CacheOptions& options, ModelLayers layers) {
  std::set<Index> sizes;
  for (const std::optional<Layer>& layer : layers) {
    if (layer) sizes.insert(format_of(CheckedLayer(*layer).spec).bytes());
  }
  const Index budget = options.max_bytes.value_or(SlabOptions{}.budget);
  if (!is_in_order(options.allocator) || (options.max_bytes && sizes.size() > 1)) {
    return {.budget = budget};
  }
  return {.first_slab = kSmallestSlab, .largest_slab = kLargestSlab, .all_slabs = budget};
}

}  // namespace

DeviceStore::DeviceStore(const std::shared_ptr<Queue>& queue, const CacheOptions& options,
                         ModelLayers layers)
    : DeviceStore(queue, std::make_shared<DeviceAllocator>(queue, options.allocator), options,
                  layers) {}

DeviceStore::DeviceStore(const std::shared_ptr<Queue>& queue,
                         const std::shared_ptr<DeviceAllocator>& allocator,
                         const CacheOptions& options, ModelLayers layers)
    : SlabStore(allocator, slab_options(options, layers)),
      queue_(queue),
      capacity_(capacity_of(*queue)) {
  const auto own = std::make_shared<DeviceAllocator>(queue, nullptr);
  steps_ = std::make_unique<Steps>(is_in_order(options.allocator) ? allocator : own, own, layers);
}

Index DeviceStore::page_bytes(const Layer& layer) const {
  if (layer.recall) {
    refuse("Layer: ", queue_->runtime().name(), " has no recall. Leave it out, or use the cpu.");
  }
  check_scored(queue_->runtime(), "Layer: head_dim", layer.head_dim);
  for (const Storage storage : {layer.storage.key, layer.storage.value}) {
    if (codec_of(storage).dtype) continue;
    refuse("Layer: ", queue_->runtime().name(), " has no kernels for ", codec_of(storage).name,
           " storage.");
  }
  return format_of(layer).bytes();
}

// The vendor's pool keeps what is freed until the host has waited for that.
void DeviceStore::trim() noexcept {
  SlabStore::trim();
  steps_->trim();
  queue_->finish();
}

void DeviceStore::copy_tokens(const Layer& layer, PageId from, PageId to,
                              Index tokens) const noexcept {
  if (tokens == 0) return;
  queue_->copy({address_of(from), address_of(to), format_of(layer), 0, 0, small(tokens)});
}

void DeviceStore::copy_token(const Layer& layer, PageId from, Index from_slot, PageId to,
                             Index to_slot) const noexcept {
  queue_->copy(
      {address_of(from), address_of(to), format_of(layer), small(from_slot), small(to_slot), 1});
}

void DeviceStore::export_tokens(const Layer& layer, PageId page, Range slots,
                                const TokenRows& to) const {
  std::vector<std::byte> copy = host_page(layer);
  queue_->transfer(copy.data(), address_of(page), std::ssize(copy), Way::to_host);
  page_to_rows(layer, copy.data(), slots, to);
}

void DeviceStore::import_tokens(const Layer& layer, const TokenRows& from, PageId page,
                                Range slots) const {
  std::vector<std::byte> copy = host_page(layer);
  rows_to_page(layer, from, copy.data(), slots);
  queue_->transfer(address_of(page), copy.data(), std::ssize(copy), Way::to_device);
}

}  // namespace sinkwell::gpu
