#include "backends/cuda/device_store.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "backends/cuda/device_allocator.h"
#include "core/refusal.h"
#include "core/storage.h"

namespace sinkwell::cuda {
namespace {

constexpr Index kSmallestSlab = Index{2} << 20;
constexpr Index kLargestSlab = Index{256} << 20;

bool has_kernels(const Codec& codec) {
  if (codec.quantised) return codec.dtype == DType::fp8_e4m3;
  return codec.dtype == DType::f16 || codec.dtype == DType::bf16;
}

PageFormat format_of(const Layer& layer) {
  return {static_cast<std::int32_t>(layer.kv_heads), static_cast<std::int16_t>(layer.head_dim),
          codec_of(layer.storage.key).dtype.value_or(DType::bf16)};
}

std::uint8_t small(Index slots) { return static_cast<std::uint8_t>(slots); }

/// Room for a page on the host. A file's fp8 has its channels mixed, and these kernels' has not.
std::vector<std::byte> host_page(const Layer& layer) {
  if (is_quantised(layer.storage.key)) {
    refuse<DeviceError>("fp8 storage cannot be saved or loaded on cuda. Use f16 or bf16.");
  }
  return std::vector<std::byte>(static_cast<std::size_t>(format_of(layer).bytes()));
}

/// Calls `move(in the page, in the rows, bytes)` for each head of each key and value.
template <class Move>
void for_each_head(const Layer& layer, std::byte* page, Range slots, const TokenRows& rows,
                   const Move& move) {
  const PageFormat format = format_of(layer);
  const Index bytes = format.token_bytes();
  for (Index panel = 0; panel < format.panels(); ++panel) {
    std::byte* first = (panel % 2 == 0 ? rows.keys : rows.values) + panel / 2 * bytes;
    for (Index slot = slots.begin; slot < slots.end; ++slot) {
      move(page + panel * format.panel_bytes() + slot * bytes,
           first + (slot - slots.begin) * layer.kv_heads * bytes, bytes);
    }
  }
}

struct Room {
  Index free;
  Index total;
};

Room room_on(int device) {
  const OnDevice current(device);
  std::size_t free = 0;
  std::size_t total = 0;
  require(cudaMemGetInfo(&free, &total), "describing the device");
  return {static_cast<Index>(free), static_cast<Index>(total)};
}

SlabOptions slab_options(const CacheOptions& options, int device) {
  const Index budget = options.max_bytes.value_or(SlabOptions{}.budget);
  if (options.allocator != nullptr) return {.budget = budget};
  // With a budget, the first slab is all of it, and no later step allocates.
  return {.first_slab = budget <= room_on(device).free ? budget : kSmallestSlab,
          .largest_slab = kLargestSlab};
}

}  // namespace

PageFormat checked_format(const Layer& layer) {
  if (!is_head_size(layer.head_dim)) {
    refuse("Layer: head_dim is ", layer.head_dim, ", but on cuda must be 64, 128 or 256.");
  }
  if (layer.values_in_keys) refuse("Layer: values_in_keys is not supported on cuda. Use the cpu.");
  if (value_dim(layer) != layer.head_dim) {
    refuse("Layer: value_dim is ", value_dim(layer), ", but on cuda must equal head_dim (",
           layer.head_dim, ").");
  }
  const auto [key, value] = layer.storage;
  if (key != value || !has_kernels(codec_of(key))) {
    refuse("Layer: on cuda, storage must be f16, bf16 or fp8, and the same for keys and values.");
  }
  return format_of(layer);
}

DeviceStore::DeviceStore(const CacheOptions& options)
    : DeviceStore(options, std::make_shared<PageQueue>(checked_device(options.device_index))) {}

DeviceStore::DeviceStore(const CacheOptions& options, const std::shared_ptr<PageQueue>& queue)
    : SlabStore(std::make_unique<DeviceAllocator>(queue, options.allocator),
                slab_options(options, queue->device())),
      queue_(queue),
      capacity_(room_on(queue->device()).total) {}

Index DeviceStore::page_bytes(const Layer& layer) const { return checked_format(layer).bytes(); }

void DeviceStore::copy_tokens(const Layer& layer, PageId from, PageId to,
                              Index tokens) const noexcept {
  if (tokens > 0)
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
  queue_->transfer(copy.data(), address_of(page), std::ssize(copy), cudaMemcpyDeviceToHost);
  for_each_head(layer, copy.data(), slots, to,
                [](std::byte* own, std::byte* row, Index bytes) { std::copy_n(own, bytes, row); });
}

void DeviceStore::import_tokens(const Layer& layer, const TokenRows& from, PageId page,
                                Range slots) const {
  std::vector<std::byte> copy = host_page(layer);
  for_each_head(layer, copy.data(), slots, from,
                [](std::byte* own, std::byte* row, Index bytes) { std::copy_n(row, bytes, own); });
  queue_->transfer(address_of(page), copy.data(), std::ssize(copy), cudaMemcpyHostToDevice);
}

}  // namespace sinkwell::cuda
