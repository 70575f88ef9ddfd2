// Any sequence of calls on a cache. A call must succeed exactly when it is legal, a refused one
// must change nothing, and a token must have the same bits wherever its text comes again.
#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <numeric>
#include <set>

#include "index_moves.h"
#include "targets.h"

namespace sinkwell::test {
namespace {

constexpr Index kLongest = 1200;

std::vector<Index> count_from(Index first, Index count) {
  std::vector<Index> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// What was asked of a layer about a text.
enum class Asked : std::uint8_t { plainly, with_select };

class Player : public IndexMoves {
 public:
  explicit Player(Dice& dice) : IndexMoves(dice) {}

  void play() {
    for (int move = 0; move < 100 && dice_.has_script(); ++move) {
      constexpr auto kMoves = std::to_array<void (Player::*)()>(
          {&Player::decode, &Player::begin, &Player::attend_any, &Player::accept, &Player::commit,
           &Player::abort, &Player::rewind, &Player::fork, &Player::free, &Player::reload,
           &Player::index, &Player::decode, &Player::index, &Player::index, &Player::read,
           &Player::trim});
      sequence_ = &sequences_[dice_.between(0, std::ssize(sequences_) - 1)];
      step_ = &steps_[dice_.between(0, 1)];
      (this->*kMoves[dice_.between(0, std::ssize(kMoves) - 1)])();
      check_lengths();
    }
    finish();
  }

 private:
  void check_lengths() const {
    require(cache_.bytes_available().value_or(0) >= 0, "the budget is exceeded");
    check_index();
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
    require_no_pages();
  }

  /// What the next move is about.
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
