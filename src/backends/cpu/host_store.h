#pragma once

#include "backends/slab_store.h"

namespace sinkwell::cpu {

/// Pages in ordinary memory.
class HostStore final : public SlabStore {
 public:
  explicit HostStore(const CacheOptions& options);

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
  Index capacity_;
};

}  // namespace sinkwell::cpu
