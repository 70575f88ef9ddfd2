#pragma once

#include <algorithm>
#include <map>

#include "known_cache.h"
#include "sinkwell/detail/transfers.h"

namespace sinkwell::test {

struct Inserted {
  std::string name_space;
  Text text;
  bool is_kept;
};

/// The calls on a prefix index. A lookup must find only what was inserted, and all of that until
/// something has been evicted.
class IndexMoves : public KnownCache {
 public:
  explicit IndexMoves(Dice& dice) : KnownCache(dice) {}

  void index() {
    if (!index_ || dice_.one_in(40)) {
      pin_.reset();
      index_.reset();
      inserted_.clear();
      index_options_ = {.interval = dice_.pick({64, 1, 7, 50}), .stateful = dice_.one_in(5)};
      if (dice_.one_in(3)) index_options_.max_bytes = Index{1} << dice_.between(13, 20);
      index_.emplace(cache_, index_options_);
    }
    Text text = known().text;
    text.resize(text.size() - dice_.pick({0, 0, 1, 9, 70}) % (text.size() + 1));
    const std::string name_space = dice_.one_in(8) ? "other" : known().name_space.value_or("");
    const Index kind = dice_.between(0, 35);
    if (kind == 0) {
      pin_.reset();
      index_->clear();
      inserted_.clear();
    } else if (kind < 5) {
      const Index length = number(std::ssize(text) + 50);
      attempt(known().is_idle() && length >= 0 && length <= kMaxLength,
              [&] { index_->mark(sequence(), length); });
    } else if (kind < 18) {
      insert(text, name_space);
    } else if (kind < 20) {
      pin_ = index_->pin(text, name_space);
      text.resize(pin_->length());
      pinned_ = {name_space, text, true};
    } else if (kind < 22) {
      swap();
    } else if (kind < 24) {
      store_and_load(text, name_space);
    } else if (inserted_.empty() || dice_.one_in(2)) {
      look_up(text, name_space);
    } else {
      Inserted old = inserted_[dice_.between(0, std::ssize(inserted_) - 1)];
      old.text.resize(dice_.one_in(2) ? old.text.size() + 1
                                      : dice_.between(0, std::ssize(old.text)));
      look_up(old.text, old.name_space);
    }
  }

  void check_index() const {
    if (!index_) return;
    const PrefixStats stats = index_->stats();
    require(stats.idle_bytes <= cache_.bytes_available().value_or(stats.idle_bytes) &&
                stats.bytes <= index_options_.max_bytes.value_or(stats.bytes),
            "the index exceeds a budget");
    Text longer = pinned_.text;
    longer.push_back(0);
    require(!pin_ || index_->match(longer, pinned_.name_space).length == pin_->length(),
            "a pinned prefix has gone");
  }

  /// Once every sequence and step is gone.
  void require_no_pages() {
    pin_.reset();
    require(cache_.bytes_in_use() == 0, "pages were left behind");
    if (!index_) return;
    index_->clear();
    require(index_->stats().bytes == 0, "the index left pages behind");
  }

 private:
  using Entries = std::map<std::array<Index, 3>, std::vector<std::byte>>;

  /// False if a step is writing to one of its pages.
  static bool copy_out(const detail::Transfers& transfers, const detail::Transfer& from,
                       Entries& to) {
    for (std::size_t place = 0; const detail::PageRun run : from.runs()) {
      std::vector<std::byte>& entry = to[{run.group, run.begin, run.end}];
      entry.resize(transfers.bytes_of(run));
      if (from.copy_out(place++, entry) != detail::Copied::done) return false;
    }
    return true;
  }

  /// False if the load has given way.
  static bool copy_in(const Entries& from, detail::Transfer& to) {
    std::size_t place = 0;
    return std::ranges::all_of(to.runs(), [&](detail::PageRun run) {
      return to.copy_in(place++, from.at({run.group, run.begin, run.end})) == detail::Copied::done;
    });
  }

  void swap() {
    const detail::Transfers transfers(held(index_));
    Known back{.handle = std::nullopt,
               .text = known().text,
               .name_space = known().name_space.value_or("")};
    detail::Wanted wanted{back.text, held(back.name_space)};
    Entries entries;
    const bool is_out = attempt(known().is_idle(), [&] {
      const auto out = transfers.from_sequence(sequence(), wanted.tokens, wanted.name_space);
      require(copy_out(transfers, out, entries), "a sequence's page was not copied");
      wanted.oldest_query = out.oldest_query();
    });
    if (!is_out) return;
    const Index expected = cache_.bytes_in_use() + transfers.plan(wanted).bytes;
    const bool is_in = attempt(true, [&] {
      detail::Transfer in = transfers.to_sequence(wanted);
      require(copy_in(entries, in), "a sequence's page was not filled");
      back.handle = in.take_sequence();
    });
    require(!is_in || cache_.bytes_in_use() == expected, "a swap took other than its plan");
    if (is_in) put(std::move(back));
  }

  /// The longest checkpoint among these tokens goes out, and comes back under either namespace.
  void store_and_load(Text text, const std::string& name_space) {
    const detail::Transfers transfers(held(index_));
    Entries entries;
    Index length = 0;
    for (const detail::Transfer& out : transfers.from_checkpoints(text, name_space)) {
      if (!copy_out(transfers, out, entries)) return;
      length = out.length();
    }
    text.resize(length);
    const std::string target = dice_.one_in(2) ? "other" : "";
    const detail::Wanted wanted{text, target, length - 1};
    if (length == 0 || !transfers.plan(wanted).fits) return;
    const auto state = index_options_.stateful ? state_after(text) : std::vector<std::byte>();
    if (index_options_.stateful && index_options_.max_bytes) return;  // The state may not fit.
    detail::Transfer in = transfers.to_checkpoint(wanted, state);
    if (copy_in(entries, in) && in.publish()) inserted_.push_back({target, text, true});
  }

  static std::vector<std::byte> state_after(const Text& text) {
    const Model::State state = Model::states_of(text).back();
    const auto bytes = std::as_bytes(std::span(&state, 1));
    return {bytes.begin(), bytes.end()};
  }

  void insert(const Text& text, const std::string& name_space) {
    const std::vector<std::byte> state = state_after(text);
    const auto given = index_options_.stateful ? std::optional(std::span(state)) : std::nullopt;
    attempt(known().is_idle() && known().name_space.value_or(name_space) == name_space, [&] {
      const bool is_kept = held(index_).insert(sequence(), text, name_space, given);
      inserted_.push_back({name_space, text, is_kept});
    });
  }

  /// The least and the most that a lookup may find while nothing has given way.
  [[nodiscard]] std::pair<Index, Index> findable(const Text& text,
                                                 const std::string& name_space) const {
    const bool serves_any_length =
        !index_options_.stateful && std::ranges::none_of(model_.layers, [](const auto& layer) {
          return held(layer).window || held(layer).chunk;
        });
    const auto asked = std::span(text).first(text.empty() ? 0 : text.size() - 1);
    Index least = 0;
    Index most = 0;
    for (const Inserted& entry : inserted_) {
      if (entry.name_space != name_space) continue;
      const Index common = std::ranges::mismatch(asked, entry.text).in1 - asked.begin();
      most = std::max(most, common);
      if (entry.is_kept && (serves_any_length || common == std::ssize(entry.text))) {
        least = std::max(least, common);
      }
    }
    return {least, most};
  }

  void look_up(Text text, const std::string& name_space) {
    std::vector<std::byte> state;
    const PrefixMatch match = held(index_).match(text, name_space);
    const Index before = cache_.bytes_in_use();
    Sequence hit = held(index_).lookup(text, name_space, &state);
    require(hit.length() == match.length && cache_.bytes_in_use() == before + match.bytes_needed,
            "a lookup gave other than its match");
    const auto [least, most] = findable(text, name_space);
    const bool may_be_written =
        options_.max_bytes && !(steps_[0].parts.empty() && steps_[1].parts.empty());
    require(hit.length() <= most, "a lookup found what was not inserted");
    require(hit.length() >= least || held(index_).stats().evictions > 0 || may_be_written,
            "a lookup missed what was inserted");
    text.resize(hit.length());
    require(!index_options_.stateful || text.empty() || state == state_after(text),
            "a hit has the state of another text");
    put({std::move(hit), text, name_space});
  }

  PrefixOptions index_options_;
  std::optional<PrefixPin> pin_;
  Inserted pinned_{};
  std::vector<Inserted> inserted_;
};

}  // namespace sinkwell::test
