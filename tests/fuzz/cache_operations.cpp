// Any sequence of calls on a cache. A call must succeed exactly when it is legal, a refused one
// must change nothing, and a token must have the same bits wherever its text comes again. A lookup
// must find only what was inserted, and all of that until something has been evicted.
#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <numeric>
#include <set>
#include <stdexcept>

#include "model.h"
#include "sinkwell/page_transfer.h"
#include "targets.h"

namespace sinkwell::test {
namespace {

constexpr Index kLongest = 1200;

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

struct Inserted {
  std::string name_space;
  Text text;
  bool is_kept;
};

template <class Optional>
auto& held(Optional& optional) {
  if (!optional) throw std::logic_error("the player has lost track");
  return *optional;
}

std::vector<Index> count_from(Index first, Index count) {
  std::vector<Index> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Model with_recall(Dice& dice) {
  Model model(dice);
  for (std::optional<Layer>& layer : model.layers) {
    if (held(layer).window && dice.one_in(4)) held(layer).recall = dice.pick({1, 16, 40});
  }
  return model;
}

/// What was asked of a layer about a text.
enum class Asked : std::uint8_t { plainly, with_select };

class Player {
 public:
  explicit Player(Dice& dice)
      : dice_(dice),
        model_(with_recall(dice)),
        options_(random_options()),
        cache_(model_.layers, options_) {
    for (auto& known : sequences_) known = std::make_shared<Known>(Known{cache_.new_sequence()});
  }

  void play() {
    for (int move = 0; move < 100 && dice_.has_script(); ++move) {
      constexpr std::array kMoves{
          &Player::decode, &Player::begin,  &Player::attend_any, &Player::accept,
          &Player::commit, &Player::abort,  &Player::rewind,     &Player::fork,
          &Player::free,   &Player::reload, &Player::index,      &Player::decode,
          &Player::index,  &Player::index,  &Player::read,       &Player::trim};
      sequence_ = &sequences_[dice_.between(0, std::ssize(sequences_) - 1)];
      step_ = &steps_[dice_.between(0, 1)];
      (this->*kMoves[dice_.between(0, std::ssize(kMoves) - 1)])();
      check_lengths();
    }
    finish();
  }

 private:
  CacheOptions random_options() {
    CacheOptions options{.rewind = dice_.pick({0, 1, 10, 100})};
    if (dice_.one_in(3)) options.max_forward = dice_.pick({1, 7, 100});
    if (dice_.one_in(2)) options.max_bytes = Index{1} << dice_.between(13, 20);
    return options;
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

  void check_lengths() const {
    require(cache_.bytes_available().value_or(0) >= 0, "the budget is exceeded");
    if (index_) {
      const PrefixStats stats = index_->stats();
      require(stats.idle_bytes <= cache_.bytes_available().value_or(stats.idle_bytes) &&
                  stats.bytes <= index_options_.max_bytes.value_or(stats.bytes),
              "the index exceeds a budget");
      Text longer = pinned_.text;
      longer.push_back(0);
      require(!pin_ || index_->match(longer, pinned_.name_space).length == pin_->length(),
              "a pinned prefix has gone");
    }
    for (const auto& own : sequences_) {
      require(own->is_freed || held(own->handle).length() == std::ssize(own->text),
              "a sequence has the wrong length");
    }
  }

  void decode() {
    begin();
    for (Index layer = 0; layer < std::ssize(model_.layers); ++layer) attend_layer(layer);
    if (dice_.one_in(3)) accept();
    commit();
  }

  void begin() {
    drop_step();
    std::vector<StepEntry> entries;
    std::vector<Part> parts;
    std::set<Known*> listed;
    bool is_legal = true;
    for (Index left = dice_.pick({1, 1, 2, 3}); left > 0; --left) {
      const bool is_tree = dice_.one_in(4);
      const Index most = std::ssize(known().text) > kLongest ? 2 : dice_.pick({2, 20, 70, 250});
      const Index count = is_tree ? dice_.between(1, std::min<Index>(most, 70)) : number(most);
      is_legal = is_legal && known().is_idle() && listed.insert(&known()).second && count >= 0 &&
                 count <= options_.max_forward.value_or(kMaxLength);
      entries.push_back({sequence(), count});
      if (is_tree) entries.back().tokens = random_tree(dice_, count);
      if (is_legal) parts.push_back(part_of(entries.back(), count));
      if (is_legal && count > 0 && dice_.one_in(5)) {
        const TokenSpan span{dice_.between(0, count), dice_.between(1, count + 1)};
        const Index first = std::ssize(known().text);
        entries.back().spans = {{first + span.begin, first + span.end}};
        parts.back().span = span;
        is_legal = !is_tree && span.begin < span.end && span.end <= count;
      }
      sequence_ = &sequences_[dice_.between(0, std::ssize(sequences_) - 1)];
    }
    const Index expected = is_legal ? cache_.bytes_in_use() + cache_.bytes_needed(entries) : 0;
    if (!attempt(is_legal, [&] { step_->handle = cache_.step(entries); })) return;
    require(cache_.bytes_in_use() == expected, "a step took other than bytes_needed");
    step_->parts = std::move(parts);
    for (const Part& part : step_->parts) part.known->is_in_step = true;
  }

  Part part_of(const StepEntry& entry, Index count) {
    Part part{*sequence_, count_from(-1, count), Text(count, dice_.between(0, 1)),
              count_from(0, count)};
    if (const auto* tree = std::get_if<Tree>(&entry.tokens)) {
      part.parents.assign(tree->parents().begin(), tree->parents().end());
      for (Index node = 0; node < count; ++node) part.tokens[node] = node % 3;
      part.kept.reset();
    }
    return part;
  }

  void attend_any() { attend_layer(dice_.between(0, std::ssize(model_.layers) - 1)); }

  void attend_layer(Index layer) {
    if (!step_->handle) return;
    std::vector<Model::State> states;
    // What a token's output depends on: in a span, the text up to the span's end too.
    std::vector<Model::State> causes;
    std::vector<Index> positions;
    for (const Part& part : step_->parts) {
      const Index first = std::ssize(states);
      const Model::State root = Model::states_of(part.known->text).back();
      for (std::size_t node = 0; node < part.tokens.size(); ++node) {
        const Index parent = part.parents[node];
        states.push_back(
            Model::after(parent < 0 ? root : states[first + parent], part.tokens[node]));
        causes.push_back(states.back());
        positions.push_back(parent < 0 ? std::ssize(part.known->text)
                                       : positions[first + parent] + 1);
      }
      for (Index node = part.span.begin; node < part.span.end; ++node) {
        causes[first + node] ^= 3 * states[first + part.span.end - 1];
      }
    }
    Step& step = *step_->handle;
    Tokens tokens = Model::tokens_of(step.layer(layer), states);
    bool is_legal = !step_->parts.empty() && !step_->attended.contains(layer);
    if (dice_.one_in(8)) {
      if (attempt(is_legal, [&] { store(step, layer, tokens); })) step_->attended.insert(layer);
      return;
    }
    Options options;
    if (!tokens.empty() && dice_.one_in(5)) {
      options.select_heads = 1;
      options.select_block = 3;
      is_legal = select(tokens, states, positions) && is_legal && !step.layer(layer).recall;
    }
    Results results;
    if (!attempt(is_legal, [&] { results = attend(step, layer, tokens, options); })) return;
    step_->attended.insert(layer);
    const Asked asked = options.select_heads > 0 ? Asked::with_select : Asked::plainly;
    for (std::size_t i = 0; i < causes.size(); ++i) compare(causes[i], layer, results[i], asked);
  }

  /// Gives each token the blocks of its text, in any order. False if one is out of range.
  bool select(Tokens& tokens, const std::vector<Model::State>& states,
              const std::vector<Index>& positions) {
    const Index turn = dice_.between(0, 4);
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      const Index last = positions[i] / 3;
      const auto any = static_cast<Index>(states[i] >> 40U) % (last + 1);
      tokens[i].select = {last, any, -1, any / 2, turn % 2 == 0 ? last : any};
      std::swap(tokens[i].select[0], tokens[i].select[turn]);
    }
    if (!dice_.one_in(8)) return true;
    tokens.back().select.back() = dice_.pick({-2, kMaxLength});
    return false;
  }

  void compare(Model::State state, Index layer, const Result<float>& result,
               Asked asked = Asked::plainly) {
    const auto first = seen_.try_emplace({state, layer, asked}, result).first;
    require(same_bits({&first->second, 1}, {&result, 1}), "the same text gave other bits");
  }

  /// It must be what a new cache has after the same text.
  void read() {
    const Index layer = dice_.between(0, std::ssize(model_.layers) - 1);
    StoredTokens own;
    if (!attempt(known().is_idle(), [&] { own = sequence().read(layer); })) return;
    Cache fresh({model_.layers[layer]});
    Sequence other = fresh.new_sequence();
    const std::vector<Model::State> states = Model::states_of(known().text);
    Step step = fresh.step({{other, std::ssize(known().text)}});
    store(step, 0, Model::tokens_of(step.layer(0), std::span(states).subspan(1)));
    step.commit();
    const StoredTokens expected = other.read(0);
    require(std::tie(own.positions, own.keys, own.values) ==
                std::tie(expected.positions, expected.keys, expected.values),
            "the same text was read otherwise");
  }

  void trim() {
    const Index before = cache_.bytes_in_use();
    cache_.trim();
    require(cache_.bytes_in_use() == before, "trim changed the pages in use");
  }

  void accept() {
    if (!step_->handle) return;
    const auto part = std::ranges::find(step_->parts, *sequence_, &Part::known);
    const std::vector<Index> parents = part == step_->parts.end() ? Text{} : part->parents;
    const bool by_count = dice_.one_in(2);
    const Index last = number(std::ssize(parents));
    const bool is_within = last >= 0 && last <= std::ssize(parents);
    std::vector<Index> path = is_within ? count_from(0, last) : Text{last};
    if (is_within && !by_count) {
      path.clear();
      for (Index node = last - 1; node >= 0; node = parents[node]) path.insert(path.begin(), node);
    }
    bool is_legal = part != step_->parts.end() && is_within;
    for (Index before = -1; const Index node : path) {
      is_legal = is_legal && parents[node] == std::exchange(before, node);
    }
    Step& step = *step_->handle;
    if (attempt(is_legal, [&] {
          by_count ? step.accept(sequence(), last) : step.accept(sequence(), path);
        })) {
      part->kept = path;
    }
  }

  void commit() {
    if (!step_->handle) return;
    const bool is_legal =
        !step_->parts.empty() && step_->attended.size() == model_.layers.size() &&
        std::ranges::all_of(step_->parts, [](const Part& part) { return part.kept.has_value(); });
    if (!attempt(is_legal, [&] { step_->handle->commit(); })) return;
    for (const Part& part : step_->parts) {
      for (const Index node : held(part.kept)) part.known->text.push_back(part.tokens[node]);
    }
    note_end();
  }

  void abort() {
    if (!step_->handle) return;
    if (attempt(!step_->parts.empty(), [&] { step_->handle->abort(); })) note_end();
  }

  void drop_step() {
    step_->handle.reset();
    note_end();
  }

  void note_end() {
    for (const Part& part : step_->parts) part.known->is_in_step = false;
    step_->parts.clear();
    step_->attended.clear();
  }

  void rewind() {
    const Index most = known().is_freed ? 0 : sequence().rewindable();
    const Index tokens = dice_.one_in(3) ? most : number(most);
    if (attempt(known().is_idle() && tokens >= 0 && tokens <= most,
                [&] { sequence().rewind(tokens); })) {
      known().text.resize(known().text.size() - tokens);
    }
  }

  /// The sequence that gives up its place is destroyed, even in an open step.
  void put(Known fresh) {
    auto& place = sequences_[dice_.between(0, std::ssize(sequences_) - 1)];
    place->handle.reset();
    place = std::make_shared<Known>(std::move(fresh));
  }

  void fork() {
    Known child{.handle = std::nullopt, .text = known().text, .name_space = known().name_space};
    if (attempt(known().is_idle(), [&] { child.handle = sequence().fork(); }))
      put(std::move(child));
  }

  void free() {
    if (dice_.one_in(2)) return put({cache_.new_sequence()});
    if (attempt(known().is_idle(), [&] { sequence().free(); })) known().is_freed = true;
  }

  void reload() {
    Known copy{.handle = std::nullopt, .text = known().text};
    if (attempt(known().is_idle(), [&] { copy.handle = cache_.load(sequence().to_bytes()); })) {
      put(std::move(copy));
    }
  }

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
    require(hit.length() == match.length && cache_.bytes_in_use() == before + match.bytes,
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

  /// Each text once more, in one piece in a new cache.
  void finish() {
    for (KnownStep& step : steps_) step.handle.reset();
    for (const auto& own : sequences_) {
      own->handle.reset();
      Cache fresh(model_.layers);
      Sequence sequence = fresh.new_sequence();
      const Results results = model_.feed(fresh, sequence, own->text, kMaxLength);
      const std::vector<Model::State> states = Model::states_of(own->text);
      const Index layers = std::ssize(model_.layers);
      for (Index i = 0; i < std::ssize(results); ++i) {
        compare(states[1 + i / layers], i % layers, results[i]);
      }
    }
    pin_.reset();
    require(cache_.bytes_in_use() == 0, "pages were left behind");
    if (!index_) return;
    index_->clear();
    require(index_->stats().bytes == 0, "the index left pages behind");
  }

  Dice& dice_;
  Model model_;
  CacheOptions options_;
  Cache cache_;
  std::optional<PrefixIndex> index_;
  PrefixOptions index_options_;
  std::optional<PrefixPin> pin_;
  Inserted pinned_{};
  std::vector<Inserted> inserted_;
  std::array<std::shared_ptr<Known>, 4> sequences_;
  std::array<KnownStep, 2> steps_;
  /// What the next move is about.
  std::shared_ptr<Known>* sequence_ = nullptr;
  KnownStep* step_ = nullptr;
  std::map<std::tuple<Model::State, Index, Asked>, Result<float>> seen_;
};

}  // namespace

void fuzz_cache(std::span<const std::uint8_t> input) {
  Dice dice(input);
  set_threads(dice.pick({1, 1, 1, 3}));
  Player(dice).play();
}

}  // namespace sinkwell::test
