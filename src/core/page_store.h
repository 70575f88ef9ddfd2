#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "core/layer.h"
#include "core/page_id.h"
#include "core/range.h"
#include "core/token_rows.h"
#include "sinkwell/cache.h"
#include "sinkwell/layer.h"

namespace sinkwell {

/// The cache's only way to memory. Each device implements it, and alone knows what is in a page.
/// The cache makes one call at a time, except to export, to import and for `addresses`.
class PageStore {
 public:
  PageStore() = default;
  PageStore(const PageStore&) = delete;
  PageStore& operator=(const PageStore&) = delete;
  PageStore(PageStore&&) = delete;
  PageStore& operator=(PageStore&&) = delete;
  virtual ~PageStore() = default;

  /// Throws DeviceError if the device has failed. It does not wait for work in flight.
  virtual void require_healthy() const {}

  /// What runs out, for messages.
  [[nodiscard]] virtual const char* medium() const { return "the device's memory"; }
  /// All the memory that the device has. A step that needs more is refused without trying.
  [[nodiscard]] virtual Index capacity() const = 0;
  /// Throws ArgumentError for a layer that the device does not have.
  [[nodiscard]] virtual Index page_bytes(const Layer& layer) const = 0;

  /// A page with arbitrary contents. Throws std::bad_alloc, DeviceError, and what a host's
  /// allocator does wrong or throws.
  [[nodiscard]] virtual PageId allocate(Index bytes) = 0;
  virtual void release(PageId page) noexcept = 0;
  /// Gives up the memory of pages that nobody holds. Their ids may come back with another size.
  virtual void trim() noexcept = 0;
  /// The memory of each id, for a `PageView`. It stays right for the pages that the caller holds.
  [[nodiscard]] virtual std::byte* const* addresses() const = 0;

  /// Copies the first `tokens` tokens of a page into another.
  virtual void copy_tokens(const Layer& layer, PageId from, PageId to,
                           Index tokens) const noexcept = 0;
  /// Copies one token to another slot, of the same page or of another.
  virtual void copy_token(const Layer& layer, PageId from, Index from_slot, PageId to,
                          Index to_slot) const noexcept = 0;

  /// These copy the stored bits of some slots to and from host memory, and are done when they
  /// return. They run on several threads, beside any other call. An import may spoil the other
  /// slots.
  virtual void export_tokens(const Layer& layer, PageId page, Range slots,
                             const TokenRows& to) const = 0;
  virtual void import_tokens(const Layer& layer, const TokenRows& from, PageId page,
                             Range slots) const = 0;

  /// Follows a copy or an import of `positions`, for a layer with recall: makes the summaries of
  /// the blocks that end among them. It runs beside other calls as an import does.
  virtual void summarise(const CheckedLayer& /*layer*/, PageId /*page*/,
                         Range /*positions*/) const noexcept {}
};

/// A cache's, which are yet to be checked.
using ModelLayers = std::span<const std::optional<Layer>>;

/// The store of the options' device. Defined beside the devices, in src/backends.
std::unique_ptr<PageStore> open_page_store(const CacheOptions& options, ModelLayers layers);

}  // namespace sinkwell
