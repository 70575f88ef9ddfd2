#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "backends/cpu/aligned_buffer.h"
#include "core/page_store.h"

namespace sinkwell::cpu {

/// Pages in ordinary memory, cut from slabs that live as long as the store.
class HostStore final : public PageStore {
 public:
  explicit HostStore(std::optional<Index> max_bytes);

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
  /// The pages of one size that nobody holds. The first `discarded` have no memory behind them.
  struct Spares {
    std::vector<std::byte*> pages;
    std::size_t discarded = 0;
    std::size_t ever_cut = 0;
  };

  std::byte* cut(Index bytes);
  void discard_spares_beyond_budget() noexcept;

  Index capacity_;
  Index budget_;
  /// Pages that are held, and spare ones that are not discarded.
  Index resident_ = 0;
  std::map<Index, Spares> spares_;
  std::vector<AlignedBuffer> slabs_;
  Index cut_from_last_slab_ = 0;
};

}  // namespace sinkwell::cpu
