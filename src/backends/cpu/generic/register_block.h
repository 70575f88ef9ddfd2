#pragma once

#include "backends/cpu/generic/engine.h"

// Both products of attention, queries x keys and weights x values, are this one loop. Each sum
// takes its terms in the order of the panel's rows, so the block's shape never changes a bit.
namespace sinkwell::cpu::SINKWELL_ISA {

/// How many sums an arithmetic keeps for each result. With more than one, the passes take them in
/// turn, and they start afresh and are added to the result for every kChainedRows of a panel.
template <class Arithmetic>
constexpr int kChains = 1;
constexpr Index kChainedRows = 32;

/// Where the right-hand matrix comes from. The other sources are those of in_place.h.
template <Storage, int Strips>
struct InPanel {
  static constexpr bool kExists = true;
};

/// The sums of some rows by some strips of one band.
template <class Arithmetic, int Rows, int Strips, template <Storage, int> class From>
class RegisterBlock {
  using Source = From<Arithmetic::kStorage, Strips>;
  static constexpr bool kInPlace = requires { Source::kRuns; };

 public:
  /// Whether the sums stay in registers from page to page. Each page's integer rows have a size of
  /// their own.
  static constexpr bool kJoinsPages = kTakesBands &&
                                      std::is_same_v<typename Arithmetic::Lanes, Floats> &&
                                      kChains<Arithmetic> == 1 && !kInPlace;

  SINKWELL_INLINE RegisterBlock(const Product& product, Index row, Index strip)
      : product_(product),
        strip_(strip),
        left_(product.left + row * product.left_stride),
        sums_(product.sums + row * product.sums_stride + strip * kStrip) {}

  /// With kJoinsPages, `page` and all after it.
  SINKWELL_INLINE void multiply(Index page, Lookahead& lookahead) {
    const Operand* right = product_.right.data() + page;
    left_ += page * product_.left_page_stride;
    if constexpr (kInIntegers) {
      start_integers();
      add_depth(*right, product_.depth, lookahead);
      finish_integers();
    } else if constexpr (kChains<Arithmetic> == 1) {
      start_floats(product_.accumulate);
      do {
        add_depth(*right, product_.depth, lookahead);
        left_ += product_.left_page_stride;
      } while (kJoinsPages && ++right != std::to_address(product_.right.end()));
      store_floats();
    } else {
      multiply_in_chains(*right, lookahead);
    }
  }

 private:
  using Lanes = typename Arithmetic::Lanes;
  static constexpr bool kInIntegers = !std::is_same_v<Lanes, Floats>;
  static constexpr int kPerStrip = kStrip / kLanes;
  static constexpr int kVectors = Strips * kPerStrip;
  static constexpr int kResults = Rows * kVectors;
  static constexpr Index kGroup = rows_per_group(Arithmetic::kStorage);
  static constexpr Index kLineBytes = kStrip * kGroup * element_bits(Arithmetic::kStorage) / 8;
  /// The loop is unrolled to read one run's worth of bytes.
  static constexpr Index kUnrolled = kRunBytes / (Strips * kLineBytes);
  using Sums = std::array<Lanes, std::size_t{kResults} * kChains<Arithmetic>>;

  struct Cursor {
    const float* left;
    Index left_stride;
    const std::byte* right;
    /// Of these two, the compiler knows the one that is a line.
    Index group_bytes;
    Index strip_bytes;
  };

  /// Where a row's results lie. Were its address not hidden, GCC would work out every result's
  /// address before the loop, and keep them on the stack.
  [[nodiscard]] SINKWELL_INLINE float* sums_of(Index row) const {
    float* first = sums_ + row * product_.sums_stride;
    asm volatile("" : "+r"(first));
    return first;
  }

  [[nodiscard]] SINKWELL_INLINE const float* end_of_row(Index row) const {
    return left_ + row * product_.left_stride + product_.left_floats;
  }

  SINKWELL_INLINE void start_floats(bool accumulate) {
    SINKWELL_UNROLL
    for (Lanes& sum : block_) sum = Floats{};
    if (!accumulate) return;
    SINKWELL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const float* sums = sums_of(row);
      SINKWELL_UNROLL
      for (int i = 0; i < kVectors; ++i)
        block_[row * kVectors + i] = load(sums + Index{i} * kLanes);
    }
  }

  SINKWELL_INLINE void store_floats() const {
    SINKWELL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      float* sums = sums_of(row);
      SINKWELL_UNROLL
      for (int i = 0; i < kVectors; ++i)
        store(sums + Index{i} * kLanes, block_[row * kVectors + i]);
    }
  }

  SINKWELL_INLINE void start_integers() {
    SINKWELL_UNROLL
    for (int i = 0; i < kResults; ++i) {
      block_[i] = Arithmetic::first_sum(end_of_row(i / kVectors), product_.accumulate);
    }
  }

  SINKWELL_INLINE void finish_integers() const {
    const float* scales = product_.column_scales;
    SINKWELL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      std::array<Words, kVectors> own;
      SINKWELL_UNROLL
      for (int i = 0; i < kVectors; ++i) own[i] = block_[row * kVectors + i];
      Arithmetic::put_sums(own, end_of_row(row), product_.accumulate,
                           scales == nullptr ? scales : scales + strip_ * kStrip, sums_of(row));
    }
  }

  SINKWELL_INLINE void multiply_in_chains(const Operand& right, Lookahead& lookahead) {
    static_assert(kChains<Arithmetic> == 2);
    const Range depth = product_.depth;
    bool accumulate = product_.accumulate;
    for (Index first = depth.begin & -kChainedRows; first < depth.end; first += kChainedRows) {
      start_floats(false);
      add_depth(right, intersect({first, first + kChainedRows}, depth), lookahead);
      SINKWELL_UNROLL
      for (int row = 0; row < Rows; ++row) {
        float* sum = sums_of(row);
        SINKWELL_UNROLL
        for (int i = row * kVectors; i < (row + 1) * kVectors; ++i, sum += kLanes) {
          store(sum, (accumulate ? load(sum) : Floats{}) + (block_[i] + block_[kResults + i]));
        }
      }
      accumulate = true;
    }
  }

  SINKWELL_INLINE void add_depth(const Operand& right, Range depth, Lookahead& lookahead) {
    if constexpr (kInPlace) {
      add_in_place(right.tokens, depth, lookahead);
    } else {
      add_panel(right, depth, lookahead);
    }
  }

  SINKWELL_INLINE void add_in_place(ScatteredRows tokens, Range depth, Lookahead& lookahead) {
    constexpr Index kRowsPerRun = kUnrolled * kGroup;
    Cursor at{.left = left_ + depth.begin / kGroup * Arithmetic::kPasses,
              .left_stride = product_.left_stride,
              .right = nullptr,
              .group_bytes = Strips * kLineBytes,
              .strip_bytes = kLineBytes};
    Index turns = depth.size() / kRowsPerRun;
    Fetcher fetcher = lookahead.share(turns);
    for (Index row = depth.begin; turns > 0; row += Source::kRuns * kRowsPerRun) {
      Source source(tokens, strip_, row);
      SINKWELL_UNROLL
      for (Index i = 0; i < Source::kRuns; ++i) {
        fetcher.take_turn(--turns);
        PanelRun run;
        source.put(i, run);
        at.right = run.data();
        add_run<kUnrolled>(block_, at);
      }
    }
  }

  SINKWELL_INLINE void add_panel(const Operand& right, Range depth, Lookahead& lookahead) {
    const auto [begin, end] = depth;
    const auto group = static_cast<Index>(static_cast<std::size_t>(begin) / kGroup);
    Cursor at{.left = left_ + group * Arithmetic::kPasses,
              .left_stride = product_.left_stride,
              .right = right.line(group, strip_),
              .group_bytes = kTakesBands ? right.panel->group_bytes(strip_) : kLineBytes,
              .strip_bytes = kTakesBands ? kLineBytes : right.panel->strip_bytes()};
    // A hidden float may be a NaN, which no code is.
    if constexpr (kGroup == 2 && !is_quantised(Arithmetic::kStorage)) {
      if (begin % 2 != 0) [[unlikely]]
        add_group(block_, at, Words{} + 0xffff0000U);
      add_groups(block_, at, (end >> 1) - ((begin + 1) >> 1), lookahead);
      if (end % 2 != 0) [[unlikely]]
        add_group(block_, at, Words{} + 0x0000ffffU);
    } else {
      add_groups(block_, at, ceil_div(end, kGroup) - group, lookahead);
    }
  }

  static SINKWELL_INLINE void add_groups(Sums& block, Cursor& at, Index count,
                                         Lookahead& lookahead) {
    auto runs = static_cast<Index>(static_cast<std::size_t>(count) / kUnrolled);
    for (Fetcher fetcher = lookahead.share(runs); --runs >= 0;) {
      fetcher.take_turn(runs);
      add_run<kUnrolled>(block, at);
    }
    if constexpr (kUnrolled > 1) {
      for (count &= kUnrolled - 1; count > 0; --count) add_run<1>(block, at);
    }
  }

  template <Index Groups>
  static SINKWELL_INLINE void add_run(Sums& block, Cursor& at) {
    if constexpr (requires { Arithmetic::widen(Lanes{}); }) {
      Sums run;
      SINKWELL_UNROLL
      for (Lanes& sum : run) sum = Lanes{};
      SINKWELL_UNROLL
      for (Index group = 0; group < Groups; ++group) add_group(run, at, ~Words{});
      SINKWELL_UNROLL
      for (int i = 0; i < kResults; ++i) block[i] += Arithmetic::widen(run[i]);
    } else {
      SINKWELL_UNROLL
      for (Index group = 0; group < Groups; ++group) add_group(block, at, ~Words{});
    }
  }

  static SINKWELL_INLINE void add_group(Sums& block, Cursor& at, Words keep) {
    SINKWELL_UNROLL
    for (int pass = 0; pass < Arithmetic::kPasses; ++pass) {
      // The shorter side of the block stays in registers while the longer one streams past it.
      SINKWELL_UNROLL
      for (int i = 0; i < kResults; ++i) {
        const int row = Rows >= kVectors ? i / kVectors : i % Rows;
        const int vector = Rows >= kVectors ? i % kVectors : i / Rows;
        const std::byte* right = at.right + vector / kPerStrip * at.strip_bytes +
                                 vector % kPerStrip * (kLineBytes / kPerStrip);
        Lanes& sum = block[pass % kChains<Arithmetic> * kResults + row * kVectors + vector];
        sum = Arithmetic::multiply_add(spread<Lanes>(at.left + row * at.left_stride + pass),
                                       Arithmetic::right(right, pass, keep), sum);
      }
    }
    at.left += Arithmetic::kPasses;
    at.right += at.group_bytes;
  }

  const Product& product_;
  Index strip_;
  const float* left_;
  float* sums_;
  Sums block_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
