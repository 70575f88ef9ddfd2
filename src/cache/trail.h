#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cache/checkpoints.h"

namespace sinkwell::detail {

/// A value that its copies share until one of them changes it.
template <class Value>
class CopyOnWrite {
 public:
  [[nodiscard]] const Value& read() const {
    static const Value kEmpty;
    return value_ ? *value_ : kEmpty;
  }
  [[nodiscard]] Value& write() {
    if (value_.use_count() != 1) value_ = std::make_shared<Value>(read());
    return *value_;
  }

 private:
  std::shared_ptr<Value> value_;
};

/// What a sequence carries for the prefix index. Forks inherit it. It needs the cache's mutex.
struct Trail {
  /// A lookup's namespace, and the tokens that it found.
  struct Origin {
    std::string name_space;
    std::vector<Index> tokens;
  };

  /// Notes that the index has given the sequence these tokens.
  void start(std::span<const Index> tokens, std::string_view name_space) {
    origin =
        std::make_shared<Origin>(Origin{std::string(name_space), {tokens.begin(), tokens.end()}});
    found = std::ssize(tokens);
  }

  /// Forgets what a sequence of `length` has not passed. Throws std::bad_alloc with nothing
  /// changed.
  void cut(Index length) {
    if (!waiting.read().empty() && waiting.read().rbegin()->first > length) {
      auto& own = waiting.write();
      own.erase(own.upper_bound(length), own.end());
    }
    found = std::min(found, length);
  }

  /// Has a checkpoint wait. Those that gave way are swept out each time the number has doubled.
  void add(const std::shared_ptr<Checkpoint>& checkpoint) {
    auto& own = waiting.write();
    own[checkpoint->history.length] = checkpoint;
    if (own.size() <= 2 * swept) return;
    std::erase_if(own, [](const auto& entry) { return !entry.second->is_kept(); });
    swept = own.size();
  }

  /// The lengths at which the caller wants a checkpoint.
  CopyOnWrite<std::set<Index>> marks;
  /// Checkpoints that wait for their tokens, by the length at which it passed them. Eviction may
  /// have shortened them since.
  CopyOnWrite<std::map<Index, std::shared_ptr<Checkpoint>>> waiting;
  std::size_t swept = 0;
  /// The last call on the index with this sequence, or 0. The checkpoints that it passes count as
  /// used then, so that the later ones give way first.
  Index used = 0;
  /// Null unless it came from a lookup, of whose tokens it still has the first `found`.
  std::shared_ptr<const Origin> origin;
  Index found = 0;
};

}  // namespace sinkwell::detail
