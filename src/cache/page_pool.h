#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>

#include "core/page_store.h"
#include "core/range.h"

namespace sinkwell::detail {

/// A checkpoint gives way to sequences, so its pages are not counted as in use.
enum class Holder : std::uint8_t { sequence, checkpoint };

/// Pages counted by reference.
class PagePool {
 public:
  explicit PagePool(std::unique_ptr<PageStore> store);

  [[nodiscard]] const PageStore& store() const { return *store_; }
  /// The pages that sequences hold, those that checkpoints hold, and those that either does.
  [[nodiscard]] Index bytes_in_use() const { return bytes_.of(Holder::sequence); }
  [[nodiscard]] Index bytes_kept() const { return bytes_.of(Holder::checkpoint); }
  [[nodiscard]] Index bytes_taken() const { return bytes_taken_; }

  /// A page that one sequence holds. Throws std::bad_alloc.
  [[nodiscard]] std::byte* take(Index bytes);
  void retain(std::byte* page, Holder holder) noexcept;
  void release(std::byte* page, Holder holder) noexcept;
  [[nodiscard]] Index holders(std::byte* page, Holder holder) const noexcept;

 private:
  struct Counts {
    [[nodiscard]] Index of(Holder holder) const { return holder == Holder::sequence ? live : kept; }
    Index& of(Holder holder) { return holder == Holder::sequence ? live : kept; }

    Index live = 0;
    Index kept = 0;
  };
  struct Record {
    Counts holders;
    Index bytes = 0;
  };

  std::unique_ptr<PageStore> store_;
  // A released page keeps its record: the store hands the address out again, and a ring in its
  // steady state then allocates nothing.
  std::unordered_map<std::byte*, Record> records_;
  Counts bytes_;
  Index bytes_taken_ = 0;
};

}  // namespace sinkwell::detail
