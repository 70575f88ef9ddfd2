#pragma once

#include <array>
#include <iterator>
#include <limits>
#include <memory>
#include <set>
#include <stdexcept>

#include "model.h"
#include "targets.h"

namespace sinkwell::test {

/// A sequence, and what it should be.
struct Known {
  std::optional<Sequence> handle;
  Text text = {};
  /// That of the lookup which it came from.
  std::optional<std::string> name_space = std::nullopt;
  bool is_freed = false;
  bool is_in_step = false;

  [[nodiscard]] bool is_idle() const { return !is_freed && !is_in_step; }
};

struct Part {
  std::shared_ptr<Known> known;
  /// Of a chain too.
  std::vector<Index> parents;
  Text tokens;
  /// Empty for a tree that has not been told.
  std::optional<std::vector<Index>> kept;
  /// Counted from the first token that it brings. It may be empty.
  TokenSpan span = {};
};

struct KnownStep {
  std::optional<Step> handle;
  /// Empty once it has ended.
  std::vector<Part> parts;
  std::set<Index> attended;
};

template <class Optional>
auto& held(Optional& optional) {
  if (!optional) throw std::logic_error("the player has lost track");
  return *optional;
}

inline Model with_recall(Dice& dice) {
  Model model(dice);
  for (std::optional<Layer>& layer : model.layers) {
    if (held(layer).window && dice.one_in(4)) held(layer).recall = dice.pick({1, 16, 40});
  }
  return model;
}

/// A cache that the dice have chosen, and what is known of its sequences and steps.
class KnownCache {
 protected:
  explicit KnownCache(Dice& dice)
      : dice_(dice),
        model_(with_recall(dice)),
        options_(random_options()),
        cache_(model_.layers, options_) {
    for (auto& known : sequences_) known = std::make_shared<Known>(Known{cache_.new_sequence()});
  }

  [[nodiscard]] Known& known() const { return **sequence_; }
  [[nodiscard]] Sequence& sequence() const { return held(known().handle); }

  /// Mostly up to `most`, and sometimes anything.
  Index number(Index most) {
    if (!dice_.one_in(16)) return dice_.between(0, most);
    return dice_.pick({-1, most + 1, kMaxLength + 1, std::numeric_limits<Index>::min(),
                       std::numeric_limits<Index>::max()});
  }

  template <class Call>
  bool attempt(bool is_legal, const Call& call) {
    const auto pages = [this] {
      return std::pair(cache_.bytes_in_use(), index_ ? index_->stats().bytes : 0);
    };
    const auto before = pages();
    try {
      call();
    } catch (const CapacityError&) {
      require(is_legal && options_.max_bytes, "a call was refused for room without a budget");
      require(pages() == before, "a call without room changed the pages");
      return false;
    } catch (const Error&) {
      require(!is_legal, "a legal call was refused");
      require(pages() == before, "a refused call changed the pages");
      return false;
    }
    require(is_legal, "an illegal call was accepted");
    return true;
  }

  /// The sequence that gives up its place is destroyed, even in an open step.
  void put(Known fresh) {
    auto& place = sequences_[dice_.between(0, std::ssize(sequences_) - 1)];
    place->handle.reset();
    place = std::make_shared<Known>(std::move(fresh));
  }

  Dice& dice_;
  Model model_;
  CacheOptions options_;
  Cache cache_;
  std::optional<PrefixIndex> index_;
  std::array<std::shared_ptr<Known>, 4> sequences_;
  std::array<KnownStep, 2> steps_;
  /// What the next move is about.
  std::shared_ptr<Known>* sequence_ = nullptr;

 private:
  CacheOptions random_options() {
    CacheOptions options{.rewind = dice_.pick({0, 1, 10, 100})};
    if (dice_.one_in(3)) options.max_forward = dice_.pick({1, 7, 100});
    if (dice_.one_in(2)) options.max_bytes = Index{1} << dice_.between(13, 20);
    return options;
  }
};

}  // namespace sinkwell::test
