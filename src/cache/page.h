#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>

#include "core/grid.h"
#include "core/page_id.h"

namespace sinkwell::detail {

struct Checkpoint;

/// What the cache knows of one page. A page is kept while a checkpoint needs it.
struct Page {
  /// Lower ranks give way first, and only idle pages make room in the pool.
  enum class Rank : std::uint8_t { idle, state, live, spared };

  [[nodiscard]] bool is_kept() const { return !checkpoints.empty() || followers > 0; }
  [[nodiscard]] Range positions() const { return PageGrid(*rule).positions_of(cell); }
  [[nodiscard]] Rank rank() const {
    if (spared > 0) return Rank::spared;
    if (sequences > 0) return Rank::live;
    return is_state ? Rank::state : Rank::idle;
  }

  /// A transfer copies one page at a time without the mutex. It borrows the page under the mutex,
  /// and whoever frees the page or writes to it waits for it first.
  void borrow() noexcept { ++borrowers; }
  void give_back() noexcept {
    if (--borrowers == 0) borrowers.notify_all();
  }
  void await_borrowers() const noexcept {
    for (int count = borrowers; count > 0; count = borrowers) borrowers.wait(count);
  }

  /// None in the stub of a checkpoint.
  PageId id = kNoPage;
  Index bytes = 0;
  Index sequences = 0;
  /// Whether an open step is appending to it, beyond the tokens that checkpoints need.
  bool is_written = false;
  std::atomic<int> borrowers = 0;

  // The rest has a meaning only while it is kept.

  std::list<Checkpoint*> checkpoints;
  const Rule* rule = nullptr;
  Index cell = 0;
  /// The first position in it, and a length that none of `checkpoints` exceeds.
  Index begin = 0;
  Index kept_end = 0;
  /// The time of its last use, on the pool's clock.
  Index used = 0;

  /// With full attention a checkpoint holds its last page only, and each page the one before it.
  Page* previous = nullptr;
  Index followers = 0;
  /// An earlier page, so chosen that any other is a logarithmic number of hops away.
  Page* shortcut = nullptr;

  /// A copy of all that checkpoints need of it, to which an open step is appending.
  PageId heir = kNoPage;
  bool is_state = false;
  /// By how many pins, and by an insert that is making room.
  Index spared = 0;
  /// Whether the pool counts it as kept, and where the pool's queue has it.
  bool is_counted = false;
  std::optional<std::size_t> place;
};

}  // namespace sinkwell::detail
