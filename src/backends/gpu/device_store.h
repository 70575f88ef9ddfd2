#pragma once

#include <memory>

#include "backends/gpu/steps.h"
#include "backends/slab_store.h"

namespace sinkwell::gpu {

/// Pages in one device's memory.
class DeviceStore final : public SlabStore {
 public:
  DeviceStore(const std::shared_ptr<Queue>& queue, const CacheOptions& options, ModelLayers layers);

  [[nodiscard]] Steps& steps() const { return *steps_; }

  void require_healthy() const override { queue_->require_healthy(); }
  [[nodiscard]] Index capacity() const override { return capacity_; }
  [[nodiscard]] Index page_bytes(const Layer& layer) const override;
  void trim() noexcept override;
  void copy_tokens(const Layer& layer, PageId from, PageId to,
                   Index tokens) const noexcept override;
  void copy_token(const Layer& layer, PageId from, Index from_slot, PageId to,
                  Index to_slot) const noexcept override;
  void export_tokens(const Layer& layer, PageId page, Range slots,
                     const TokenRows& to) const override;
  void import_tokens(const Layer& layer, const TokenRows& from, PageId page,
                     Range slots) const override;

 private:
  DeviceStore(const std::shared_ptr<Queue>& queue,
              const std::shared_ptr<DeviceAllocator>& allocator, const CacheOptions& options,
              ModelLayers layers);

  /// Shared with the allocators, which need it when their memory goes.
  std::shared_ptr<Queue> queue_;
  Index capacity_;
  std::unique_ptr<Steps> steps_;
};

}  // namespace sinkwell::gpu
