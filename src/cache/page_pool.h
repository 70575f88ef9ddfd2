#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "cache/page.h"
#include "cache/page_queue.h"
#include "core/page_store.h"
#include "core/range.h"

namespace sinkwell::detail {

/// Pages counted by reference. A checkpoint gives way to sequences, so its pages are not counted
/// as in use.
class PagePool {
 public:
  explicit PagePool(std::unique_ptr<PageStore> store);

  [[nodiscard]] const PageStore& store() const { return *store_; }
  /// The pages that sequences hold, those that checkpoints hold, and those that either does.
  [[nodiscard]] Index bytes_in_use() const { return bytes_in_use_; }
  [[nodiscard]] Index bytes_kept() const { return bytes_kept_; }
  [[nodiscard]] Index bytes_taken() const { return bytes_taken_; }

  /// A page that one sequence holds. Throws as `PageStore::allocate` does.
  [[nodiscard]] PageId take(Index bytes);
  [[nodiscard]] Page& page(PageId id) { return *pages_[index_of(id)]; }
  /// One sequence more, or one fewer.
  void retain(Page& page) noexcept;
  void release(Page& page) noexcept;
  /// Has a page go on under the id of its heir, and with the heir's sequence.
  void pass_to_heir(Page& page) noexcept;
  /// Gives up the memory of the pages that nothing holds.
  void trim() noexcept { store_->trim(); }

  /// A time that is later than all before.
  [[nodiscard]] Index tick() { return ++clock_; }
  /// Follows any change in what keeps a page, or in its rank or use. Frees it if nobody holds it.
  void update(Page& page) noexcept;
  /// Null if none is kept. Never a page that has followers.
  [[nodiscard]] Page* first_to_give_way() const { return queue_.first(); }
  /// Makes room in the queue for so many stubs of checkpoints.
  void expect_stubs(std::size_t count);

 private:
  std::unique_ptr<PageStore> store_;
  // By id. A released page keeps its record: the store hands the id out again, and a ring in its
  // steady state then allocates nothing.
  std::vector<std::unique_ptr<Page>> pages_;
  PageQueue queue_;
  std::size_t stubs_ = 0;
  Index bytes_in_use_ = 0;
  Index bytes_kept_ = 0;
  Index bytes_taken_ = 0;
  Index clock_ = 0;
};

}  // namespace sinkwell::detail
