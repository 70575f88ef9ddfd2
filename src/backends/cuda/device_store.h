#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "backends/cuda/page_format.h"
#include "backends/cuda/page_queue.h"
#include "core/page_store.h"

namespace sinkwell::cuda {

/// Throws ArgumentError for a layer that the kernels do not have.
PageFormat checked_format(const Layer& layer);

/// Pages in one device's memory, cut from slabs that live as long as the store.
class DeviceStore final : public PageStore {
 public:
  explicit DeviceStore(const CacheOptions& options);

  [[nodiscard]] PageQueue& queue() const { return queue_; }

  void require_healthy() const override { queue_.require_healthy(); }
  [[nodiscard]] Index capacity() const override { return capacity_; }
  [[nodiscard]] Index page_bytes(const Layer& layer) const override;
  [[nodiscard]] std::byte* allocate(Index bytes) override;
  void release(std::byte* page, Index bytes) noexcept override;
  void copy_tokens(const Layer& layer, const std::byte* from, std::byte* to,
                   Index tokens) const noexcept override;
  void copy_token(const Layer& layer, const std::byte* from, Index from_slot, std::byte* to,
                  Index to_slot) const noexcept override;
  void export_tokens(const Layer& layer, const std::byte* page, Range slots,
                     const TokenRows& to) const override;
  void import_tokens(const Layer& layer, const TokenRows& from, std::byte* page,
                     Range slots) const override;

 private:
  /// The pages of one size that nobody holds.
  struct Spares {
    std::vector<std::byte*> pages;
    std::size_t ever_cut = 0;
  };

  std::byte* cut(Index bytes);

  mutable PageQueue queue_;
  Index capacity_ = 0;
  /// The size to try for the next slab.
  Index next_slab_;
  std::map<Index, Spares> spares_;
  /// What is left of the last slab.
  std::byte* uncut_ = nullptr;
  Index uncut_bytes_ = 0;
};

}  // namespace sinkwell::cuda
