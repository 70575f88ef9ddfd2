#pragma once

#include <sys/types.h>

#include "backends/slab_store.h"

namespace sinkwell::cpu {

/// Pages in ordinary memory, or in mapped files.
class HostStore final : public SlabStore {
 public:
  explicit HostStore(const CacheOptions& options);

  void require_healthy() const override;
  [[nodiscard]] const char* medium() const override;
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
  void summarise(const CheckedLayer& layer, PageId page, Range positions) const noexcept override;

 private:
  Index capacity_;
  /// The process whose files hold the pages, or 0. A forked child would share them with it.
  pid_t owner_;
};

}  // namespace sinkwell::cpu
