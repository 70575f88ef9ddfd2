#pragma once

#include <memory>

#include "backends/cuda/page_format.h"
#include "backends/cuda/page_queue.h"
#include "backends/slab_store.h"

namespace sinkwell::cuda {

/// Throws ArgumentError for a layer that the kernels do not have.
PageFormat checked_format(const Layer& layer);

/// Pages in one device's memory.
class DeviceStore final : public SlabStore {
 public:
  explicit DeviceStore(const CacheOptions& options);

  [[nodiscard]] PageQueue& queue() const { return *queue_; }

  void require_healthy() const override { queue_->require_healthy(); }
  [[nodiscard]] Index capacity() const override { return capacity_; }
  [[nodiscard]] Index page_bytes(const Layer& layer) const override;
  void copy_tokens(const Layer& layer, PageId from, PageId to,
                   Index tokens) const noexcept override;
  void copy_token(const Layer& layer, PageId from, Index from_slot, PageId to,
                  Index to_slot) const noexcept override;
  void export_tokens(const Layer& layer, PageId page, Range slots,
                     const TokenRows& to) const override;
  void import_tokens(const Layer& layer, const TokenRows& from, PageId page,
                     Range slots) const override;

 private:
  DeviceStore(const CacheOptions& options, const std::shared_ptr<PageQueue>& queue);

  /// Shared with the allocator, which waits for it when the slabs go.
  std::shared_ptr<PageQueue> queue_;
  Index capacity_;
};

}  // namespace sinkwell::cuda
