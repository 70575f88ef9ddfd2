#pragma once

#include <cstddef>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "backends/address_table.h"
#include "backends/slab_allocator.h"
#include "core/page_store.h"

namespace sinkwell {

struct SlabOptions {
  /// Slabs double from the first to the largest, and hold at least a page. A host's allocator
  /// leaves these 0: it pools memory itself, and can then have any free page back.
  Index first_slab = 0;
  Index largest_slab = 0;
  /// Spare pages give up their memory before all pages together would take more.
  Index budget = std::numeric_limits<Index>::max();
  /// What all slabs together may take, if all pages have one size.
  Index all_slabs = std::numeric_limits<Index>::max();
  /// Whether, under ASan, touching a page that nobody holds is an error. Not for a device's memory.
  bool poisons = false;
};

/// What the stores of all devices share: pages are cut from slabs, and are used again once free.
class SlabStore : public PageStore {
 public:
  SlabStore(std::shared_ptr<SlabAllocator> allocator, const SlabOptions& options);
  SlabStore(const SlabStore&) = delete;
  SlabStore& operator=(const SlabStore&) = delete;
  SlabStore(SlabStore&&) = delete;
  SlabStore& operator=(SlabStore&&) = delete;
  ~SlabStore() override;

  [[nodiscard]] PageId allocate(Index bytes) final;
  void release(PageId page) noexcept final;
  void trim() noexcept override;
  [[nodiscard]] std::byte* const* addresses() const final { return addresses_.data(); }
  [[nodiscard]] std::byte* address_of(PageId page) const { return addresses()[index_of(page)]; }

 private:
  struct Slab {
    std::span<std::byte> memory;
    /// In the order in which they lie.
    std::vector<PageId> pages;
  };
  using Slabs = std::list<Slab>;

  /// The pages of one size that nobody holds. The first `discarded` have no memory behind them.
  struct Spares {
    std::vector<PageId> pages;
    std::size_t discarded = 0;
    /// The pages of this size, held ones too.
    std::size_t count = 0;
  };

  struct Record {
    Slabs::iterator slab;
    /// Null while the id is unused.
    Spares* spares = nullptr;
    Index bytes = 0;
    bool is_held = false;
  };

  [[nodiscard]] std::span<std::byte> memory_of(PageId page) const;
  /// Adds a new page to `spares`.
  void cut(Index bytes, Spares& spares);
  void add_slab(Index least_bytes);
  /// Its pages' ids become unused. The caller takes them out of their `Spares`.
  void free_slab(Slabs::iterator slab) noexcept;
  void discard_free_runs(const Slab& slab) noexcept;
  void give_up_spares_beyond(Index budget) noexcept;

  std::shared_ptr<SlabAllocator> allocator_;
  SlabOptions options_;
  Slabs slabs_;
  Index slab_bytes_ = 0;
  /// The size to try for the next slab, and what is left of the last.
  Index next_slab_;
  std::span<std::byte> uncut_;

  /// These two are indexed by id.
  std::vector<Record> records_;
  AddressTable addresses_;
  std::vector<PageId> unused_ids_;
  std::map<Index, Spares> spares_;
  /// Pages that are held, and spare ones that are not discarded.
  Index resident_ = 0;
};

}  // namespace sinkwell
