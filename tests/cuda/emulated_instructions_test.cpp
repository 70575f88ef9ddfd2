// That the emulated instructions have the hardware's layouts, and are as strict as they claim.
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>

#include "descriptor.h"
#include "on_device.h"
#include "tensor_core.h"
#include "tensor_core_samples.h"
#include "vendor/hopper.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): as on the device
namespace sinkwell::test {
namespace {

using namespace gpu;

// The values in these two tests are those of CuTe's layouts, in CUTLASS 4.7.
TEST(EmulatedLayouts, Lane29HoldsItsPartOfEachFragment) {
  using Places = std::vector<std::pair<int, int>>;
  const auto places = [](auto place_of, const std::vector<int>& registers) {
    Places all;
    for (const int i : registers) all.emplace_back(place_of(29, i).row, place_of(29, i).column);
    return all;
  };
  EXPECT_EQ(places(emulation::place_in_left, {0, 1, 2, 3}),
            (Places{{7, 1}, {15, 1}, {7, 5}, {15, 5}}));
  EXPECT_EQ(places(emulation::place_in_right, {0, 1}), (Places{{1, 7}, {5, 7}}));
  EXPECT_EQ(places(emulation::place_in_sums, {0, 1, 2, 3, 4, 63}),
            (Places{{7, 2}, {7, 3}, {15, 2}, {15, 3}, {7, 10}, {15, 123}}));
}

TEST(EmulatedLayouts, DescriptorsLeadToTheirElementsWithEverySwizzle) {
  struct Fact {
    std::uint64_t descriptor;
    bool transposed;
    std::array<unsigned, 7> addresses;
  };
  constexpr std::array<unsigned, 7> kColumns{0, 1, 0, 5, 14, 43, 127};
  constexpr std::array<unsigned, 7> kDepths{0, 0, 1, 11, 6, 13, 15};
  // Depths 16 to 31 of a matrix of 128 x 128 at address 2,048.
  constexpr Fact kFacts[] = {
      {0x0000000800800180, false, {6144, 6160, 6146, 8278, 6380, 8890, 10238}},
      {0x0000000800800180, true, {6144, 6146, 6160, 8250, 6380, 8918, 10238}},
      {0xc000001000010180, false, {6144, 6176, 6146, 6310, 6620, 7546, 10222}},
      {0xc000008000100180, true, {6144, 6146, 6176, 8298, 6348, 8870, 10222}},
      {0x8000002000010082, false, {2080, 2144, 2082, 2390, 2972, 4842, 10190}},
      {0x8000008000200180, true, {6144, 6146, 6208, 8410, 6572, 9078, 10190}},
      {0x4000004000010082, false, {2080, 2224, 2082, 2790, 3916, 7562, 18382}},
      {0x4000008000400180, true, {6144, 6146, 6288, 8634, 7036, 8838, 10126}},
  };
  for (const Fact& fact : kFacts) {
    const emulation::Descriptor descriptor(fact.descriptor);
    for (std::size_t i = 0; i < kColumns.size(); ++i) {
      EXPECT_EQ(descriptor.address(fact.transposed, kColumns[i], kDepths[i]), fact.addresses[i])
          << std::hex << fact.descriptor;
    }
  }
}

TEST(EmulatedLayouts, ABaseOffsetMovesTheSwizzleWithTheMatrix) {
  constexpr std::uint64_t kAligned = 0x4000004000010080;
  const emulation::Descriptor moved(kAligned + 3 * 128 / 16 + (std::uint64_t{3} << 49U));
  for (unsigned column = 0; column < 16; ++column) {
    EXPECT_EQ(moved.address(false, column, 9),
              emulation::Descriptor(kAligned).address(false, column, 9) + 3 * 128);
  }
}

/// Each number has the bits of `fixed`, and any of those of `free`.
struct Pattern {
  std::uint32_t fixed;
  std::uint32_t free;
};

void add_samples(bool f16, int columns, Pattern pattern, std::vector<Sample>& samples) {
  std::mt19937 random(samples.size());
  const auto draw = [&] {
    return pattern.fixed | (static_cast<std::uint32_t>(random()) & pattern.free);
  };
  const auto pair = [&] { return draw() >> 16U | (draw() & 0xffff0000U); };
  emulation::LeftMatrix a{};
  std::vector<std::uint32_t> b(std::size_t{8} * columns);
  std::vector<float> c(std::size_t{16} * columns);
  for (int row = 0; row < 16; ++row) std::generate_n(a[row].begin(), std::min(row, 8), pair);
  std::ranges::generate(b, pair);
  for (float& sum : c) sum = random() % 4 == 0 ? -0.0F : std::bit_cast<float>(draw());
  std::vector<float> sums = c;
  emulation::add_product(f16, a, b.data(), sums.data(), columns);
  for (std::size_t i = 0; i < c.size(); ++i) {
    std::array<std::uint32_t, 8> column{};
    for (std::size_t k = 0; k < column.size(); ++k) column[k] = b[k * columns + i % columns];
    samples.push_back({f16, std::bit_cast<emulation::Terms>(a[i / columns]),
                       std::bit_cast<emulation::Terms>(column), bits_of(c[i]), bits_of(sums[i])});
  }
}

TEST(EmulatedTensorCore, ItsVectorsAndShortCutsKeepTheBitsOfTheModel) {
  constexpr Pattern kAny{0, ~0U};
  constexpr Pattern kUsual{0x38000000, 0x87ffffff};
  constexpr Pattern kDenormal{0, 0x80ffffff};
  constexpr Pattern kUnderflowing{0x1c000000, 0x83ffffff};
  constexpr Pattern kLongestSum{0x3fffffff, 0};
  constexpr Pattern kInfinite{0x38000000, 0xc7800000};
  std::vector<Sample> samples;
  for (const Pattern pattern : {kAny, kUsual, kDenormal, kUnderflowing, kLongestSum, kInfinite}) {
    for (const int columns : {8, 64, 128}) {
      for (const bool f16 : {false, true}) add_samples(f16, columns, pattern, samples);
    }
  }
  EXPECT_TRUE(follow_the_model(samples));
}

/// What the kernels below have in shared memory. `tile` is not aligned, and needs no swizzle.
struct Shared {
  std::uint32_t tile[512];
  Barrier full;
  Barrier empty;
};

Shared& shared() { return *static_cast<Shared*>(shared_memory()); }
bool is_first() { return thread_index() == 0; }

/// Often enough for every order of warps and lanes.
void run(int threads, const std::function<void()>& body) {
  for (int i = 0; i < 24; ++i) emulation::run_grid(1, threads, sizeof(Shared), body);
}

/// After each barrier has been started for one arrival.
void run_with_barriers(int threads, const std::function<void()>& body) {
  run(threads, [&] {
    if (is_first()) {
      start_barrier(shared().full, 1);
      start_barrier(shared().empty, 1);
      publish_writes();
    }
    sync_block();
    body();
  });
}

/// A warpgroup's registers, for products with `tile`.
struct Product {
  float d[8][4] = {};
  std::uint32_t a[4] = {};
  std::uint64_t b = shared_address(shared().tile) / 16 | 8U << 16U | std::uint64_t{16} << 32U;

  void start() { start_product<DType::bf16, false, true>(d, a, b); }
  void issue() {
    begin_products();
    start();
    commit_products();
  }
};

/// Device memory that holds 7 in every word.
class EmulatedInstructions : public testing::Test {
 protected:
  void fill_tile() const {
    arrive_expecting(shared().full, sizeof shared().tile);
    copy_in_bulk(shared().tile, sevens, sizeof shared().tile, shared().full);
  }
  void SetUp() override { device.wait(); }

  OnDevice device;
  const std::uint32_t* sevens = device.copy_of(std::vector<std::uint32_t>(512, 7));
};
using EmulatedInstructionsDeathTest = EmulatedInstructions;

TEST_F(EmulatedInstructions, SharedMemoryIsAlignedOnlyTo16) {
  run(32, [] { EXPECT_EQ(shared_address(shared_memory()) % 32, 16U); });
}

TEST_F(EmulatedInstructions, ACopyIsNanUntilItsOwnGroupIsAwaited) {
  run(32, [&] {
    std::uint32_t* own = &shared().tile[std::size_t{2} * thread_index()];
    own[0] = own[1] = 0;
    copy_async<4>(own, sevens);
    commit_copies();
    copy_async<4>(own + 1, sevens);
    wait_for_copies<1>();
    EXPECT_EQ(own[0], ~0U);
    wait_for_copies<0>();
    EXPECT_EQ(own[0], 7U);
    EXPECT_EQ(own[1], ~0U);
    commit_copies();
    wait_for_copies<0>();
    EXPECT_EQ(own[1], 7U);
  });
}

TEST_F(EmulatedInstructions, ABulkCopyIsNanUntilItsPhaseIsAwaited) {
  run_with_barriers(32, [&] {
    if (is_first()) fill_tile();
    sync_block();
    EXPECT_EQ(shared().tile[511], ~0U);
    sync_block();
    wait_for_phase(shared().full, 0);
    EXPECT_EQ(shared().tile[511], 7U);
  });
}

TEST_F(EmulatedInstructions, AReadAfterASlotIsReleasedCanSeeItRefilled) {
  std::set<std::uint32_t> seen;
  run_with_barriers(64, [&] {
    if (is_first()) {
      wait_for_phase(shared().empty, 0);
      shared().tile[0] = 2;
    } else if (thread_index() == 32) {
      shared().tile[0] = 1;
      arrive(shared().empty);
      seen.insert(shared().tile[0]);
    }
  });
  EXPECT_EQ(seen, (std::set<std::uint32_t>{1, 2}));
}

TEST_F(EmulatedInstructions, AnAccumulatorIsNanUntilItsLastProductIsAwaited) {
  run(128, [] {
    std::ranges::fill(shared().tile, 0x3f803f80);
    publish_writes();
    Product product;
    std::ranges::fill(product.a, 0x3f803f80);
    product.issue();
    product.issue();
    wait_for_products<1>();
    EXPECT_TRUE(std::isnan(product.d[7][3]));
    wait_for_products<0>();
    EXPECT_EQ(product.d[7][3], 32);
  });
}

TEST_F(EmulatedInstructions, ANamedBarrierCountsAWarpWhoseOtherLanesHaveExited) {
  run(96, [] {
    if (is_first()) {
      shared().tile[0] = 5;
      pass_by(3, 64);
    } else if (thread_index() >= 64) {
      wait_at(3, 64);
      EXPECT_EQ(shared().tile[0], 5U);
    }
  });
}

TEST_F(EmulatedInstructionsDeathTest, ADeadlockSaysWhoWaitsForWhatAndWhere) {
  const int line = __LINE__;
  const auto stuck = [] {
    if (is_first()) arrive_expecting(shared().full, 64);
    if (is_first()) wait_for_phase(shared().full, 0);
    if (thread_index() < 32) sync_warp();
    if (thread_index() < 64) wait_at(2, 64);
  };
  const auto at = [&](int below) { return "at [^ ]*_test.cpp:" + std::to_string(line + below); };
  EXPECT_DEATH(run_with_barriers(96, stuck),
               "deadlock.*threads 0 to 0: " + at(3) + ", for phase 0 .* 0 of 64 bytes" +
                   ".*threads 1 to 31: " + at(4) + ", for the other lanes" +
                   ".*threads 32 to 63: " + at(5) + ", for barrier 2, which has 32 of 64" +
                   ".*threads 64 to 95: exited");
}

TEST_F(EmulatedInstructionsDeathTest, RegistersComeFromTheBlocksPool) {
  const auto greedy = [] {
    thread_index() < 128 ? lower_registers_to<32>() : raise_registers_to<240>();
  };
  EXPECT_DEATH(run(384, greedy), "deadlock.*72 more registers a thread, of which 64 are free");
  EXPECT_DEATH(run(384, [] { lower_registers_to<176>(); }), "lower its registers from 168 to 176");
  EXPECT_DEATH(run(384, [] { raise_registers_to<160>(); }), "raise its registers from 168 to 160");
  EXPECT_DEATH(run(160, [] { lower_registers_to<24>(); }), "whole warpgroup");
}

TEST_F(EmulatedInstructionsDeathTest, ThreadsMustMeetAsTheirInstructionRequires) {
  const auto two_lines = [] {
    if (thread_index() < 32) sync_block();
    if (thread_index() >= 32) sync_block();
  };
  const auto twice = [] {
    pass_by(1, 64);
    pass_by(1, 64);
  };
  EXPECT_DEATH(run(64, two_lines), "same barrier");
  EXPECT_DEATH(run(64, [] { is_first() || any_in_warp(true); }), "some have exited");
  EXPECT_DEATH(run(64, [] { thread_index() < 32 || any_in_block(true); }),
               "deadlock.*block's barrier");
  EXPECT_DEATH(run(32, [] { is_first() ? sync_warp() : sync_block(); }), "lanes have diverged");
  EXPECT_DEATH(run(32, [] { wait_at(is_first() ? 1 : 2, 32); }), "different operands");
  EXPECT_DEATH(run(32, [] { wait_at(16, 32); }), "not from 1 to 15");
  EXPECT_DEATH(run(64, [] { wait_at(1, 48); }), "not whole warps");
  EXPECT_DEATH(run(96, [] { wait_at(1, thread_index() / 32 == 1 ? 64 : 96); }), "is given");
  EXPECT_DEATH(run(64, twice), "twice before it opens");
}

TEST_F(EmulatedInstructionsDeathTest, CopiesAndLoadsMustStayInBoundsAndAligned) {
  std::uint32_t words[4] = {};
  const auto bulk = [&](int first, int bytes) {
    run_with_barriers(32,
                      [&] { copy_in_bulk(shared().tile + first, sevens, bytes, shared().full); });
  };
  EXPECT_DEATH(run(32, [&] { load_matrices<false>(words, shared().tile + 2); }), "misaligned");
  EXPECT_DEATH(run(32, [&] { load_matrices<false>(words, &shared() + 1); }), "outside shared");
  EXPECT_DEATH(run(32, [&] { copy_async<4>(shared().tile, words); }), "outside device memory");
  EXPECT_DEATH(run(32, [&] { copy_async<8>(shared().tile, sevens + 1); }), "source is misaligned");
  EXPECT_DEATH(run(32, [&] { copy_async<4>(shared().tile, sevens); }), "copies in flight");
  EXPECT_DEATH(bulk(0, 24), "multiple of 16");
  EXPECT_DEATH(bulk(2, 16), "misaligned");
  EXPECT_DEATH(bulk(8, 2048), "outside shared");
  EXPECT_DEATH(bulk(0, 16), "exits with bulk copies in flight");
}

TEST_F(EmulatedInstructionsDeathTest, AnMbarrierMustBeUsedInOrder) {
  const auto alone = [](const std::function<void()>& body) {
    run_with_barriers(32, [&] {
      if (is_first()) body();
    });
  };
  const auto too_many_bytes = [&] {
    fill_tile();
    copy_in_bulk(shared().tile, sevens, 16, shared().full);
    wait_for_phase(shared().full, 0);
  };
  const auto written_during = [&] {
    fill_tile();
    shared().tile[9] = 0;
    wait_for_phase(shared().full, 0);
  };
  const auto written_before = [&] {
    shared().tile[9] = 0;
    fill_tile();
  };
  EXPECT_DEATH(run(32, [] { arrive(shared().full); }), "has not been started");
  EXPECT_DEATH(run_with_barriers(32, [] { arrive(shared().full); }), "before any has waited");
  EXPECT_DEATH(alone([] { start_barrier(shared().full, 1); }), "started twice");
  EXPECT_DEATH(alone([] { wait_for_phase(shared().full, 2); }), "not 0 or 1");
  EXPECT_DEATH(alone(too_many_bytes), "2064 bytes to a phase that expects 2048");
  EXPECT_DEATH(alone(written_during), "written while the copy is in flight");
  EXPECT_DEATH(alone(written_before), "not published");
}

/// `before` comes after begin_products, and `during` before wait_for_products.
using Stage = std::function<void(Product&)>;
void run_product(const Stage& before, const Stage& during) {
  run_with_barriers(128, [&] {
    Product product;
    begin_products();
    before(product);
    product.start();
    commit_products();
    during(product);
    wait_for_products<0>();
  });
}

void nothing(Product& /*product*/) {}

TEST_F(EmulatedInstructionsDeathTest, AProductNeedsItsFences) {
  const auto second_without_fence = [](Product& product) {
    wait_for_products<0>();
    product.start();
  };
  const auto published_too_soon = [&](Product&) {
    copy_async<4>(shared().tile, sevens);
    commit_copies();
    publish_writes();
    wait_for_copies<0>();
  };
  EXPECT_DEATH(run(128, [] { Product().start(); }), "without begin_products");
  EXPECT_DEATH(run_product([](Product& own) { own.a[3] = 1; }, nothing), "since begin_products");
  EXPECT_DEATH(run_product([](Product& own) { own.d[7][3] = 1; }, nothing), "since begin_products");
  EXPECT_DEATH(run_product(nothing, second_without_fence), "since begin_products");
  EXPECT_DEATH(run_product([](Product&) { shared().tile[511] = 0; }, nothing), "not published");
  EXPECT_DEATH(run_product(published_too_soon, nothing), "not published");
}

TEST_F(EmulatedInstructionsDeathTest, AProductOwnsItsOperandsUntilTheWait) {
  const auto filled_too_late = [&](Product&) {
    if (is_first()) fill_tile();
    wait_for_phase(shared().full, 0);
  };
  EXPECT_DEATH(run_product(nothing, [](Product& own) { own.a[0] = 1; }), "left operand changes");
  EXPECT_DEATH(run_product(nothing, [](Product& own) { own.d[2][1] *= 2; }),
               "accumulator is written");
  EXPECT_DEATH(run_product(nothing, filled_too_late), "shared memory changes");
  EXPECT_DEATH(run(128, [] { Product().issue(); }), "exits with products in flight");
}

TEST_F(EmulatedInstructionsDeathTest, AWarpgroupMustAgreeOnASoundDescriptor) {
  const auto add = [](std::uint64_t in_first_warp, std::uint64_t in_others) {
    run_product([&](Product& own) { own.b += thread_index() < 32 ? in_first_warp : in_others; },
                nothing);
  };
  const auto one_warp_stays_out = [] {
    if (thread_index() >= 32) begin_products();
  };
  EXPECT_DEATH(add(0, 1), "differ in an operand");
  EXPECT_DEATH(add(2, 2), "leads outside shared memory");
  EXPECT_DEATH(add(1U << 14U, 1U << 14U), "reserved bits");
  EXPECT_DEATH(run(128, one_warp_stays_out), "one never comes here");
}

}  // namespace
}  // namespace sinkwell::test
// NOLINTEND(modernize-avoid-c-arrays)
