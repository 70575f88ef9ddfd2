#pragma once

#include <cstddef>
#include <memory>
#include <unordered_map>

#include "core/page_store.h"
#include "core/range.h"

namespace sinkwell::detail {

/// Pages counted by reference.
class PagePool {
 public:
  explicit PagePool(std::unique_ptr<PageStore> store);

  [[nodiscard]] const PageStore& store() const { return *store_; }
  [[nodiscard]] Index bytes_in_use() const { return bytes_in_use_; }

  /// A page with one holder. Throws std::bad_alloc.
  [[nodiscard]] std::byte* take(Index bytes);
  void retain(std::byte* page) noexcept;
  void release(std::byte* page) noexcept;
  [[nodiscard]] bool is_shared(std::byte* page) const noexcept;

 private:
  struct Record {
    Index holders = 0;
    Index bytes = 0;
  };

  std::unique_ptr<PageStore> store_;
  // A released page keeps its record: the store hands the address out again, and a ring in its
  // steady state then allocates nothing.
  std::unordered_map<std::byte*, Record> records_;
  Index bytes_in_use_ = 0;
};

}  // namespace sinkwell::detail
