// Each instruction in the vendor's headers against a reference, on a device or on the emulation.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <numbers>
#include <random>

#include "on_device.h"
#include "tensor_core_samples.h"
#include "vendor/hopper.h"

namespace sinkwell::test {
namespace {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define SINKWELL_COMPILES_HOPPER
#endif

/// A `Case` holds its inputs and results, and each thread of one block calls its `run`.
template <class Case>
struct Pointer {
  Case* to;
};

template <class Case>
SINKWELL_KERNEL(Case::kThreads)
void run_case(SINKWELL_PARAMETER(Pointer<Case>) pointer) {
  pointer.to->run(gpu::thread_index());
}

template <class Case>
void launch(Case& all) {
  constexpr std::size_t kSharedBytes = 17 * 1024;
  OnDevice device;
  Pointer<Case> pointer{device.copy_of(std::span<const Case>(&all, 1))};
  void* parameter = &pointer;
  must(cudaLaunchKernel(run_case<Case>, dim3(1), dim3(Case::kThreads), &parameter, kSharedBytes,
                        device.stream()));
  device.read(pointer.to, std::as_writable_bytes(std::span(&all, 1)));
}

template <class Item>
SINKWELL_DEVICE Item* aligned_shared() {
  auto* first = static_cast<char*>(gpu::shared_memory());
  return reinterpret_cast<Item*>(first + (1024 - gpu::shared_address(first) % 1024) % 1024);
}

std::string device_name() {
#ifdef __CUDACC__
  int major = 0;
  int minor = 0;
  must(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
  must(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0));
  return "sm_" + std::to_string(major * 10 + minor);
#else
  return "emulation";
#endif
}

struct Target {
  static constexpr int kThreads = 32;
  bool is_hopper;

  SINKWELL_DEVICE void run([[maybe_unused]] int thread) {
#ifdef SINKWELL_COMPILES_HOPPER
    if (thread == 0) is_hopper = true;
#endif
  }
};

class CudaInstructionsOfHopper : public testing::Test {
 protected:
  void SetUp() override {
    const std::string name = device_name();
    if (name != "sm_90" && name != "emulation") GTEST_SKIP() << name << " is not a Hopper.";
    Target target{};
    launch(target);
    ASSERT_TRUE(target.is_hopper) << "These tests must be compiled for sm_90a.";
  }
};

/// The pattern of infinity gives the power of two that follows the largest number.
double value_of(DType type, uint32_t bits) {
  const int fraction_bits = type == DType::f16 ? 10 : 7;
  const int field = static_cast<int>(bits & 0x7fff) >> fraction_bits;
  const double fraction = std::ldexp(bits & ((1U << fraction_bits) - 1), -fraction_bits);
  const int bias = type == DType::f16 ? 15 : 127;
  const double size = std::ldexp(fraction + (field != 0), std::max(field, 1) - bias);
  return (bits & 0x8000) == 0 ? size : -size;
}

uint32_t infinity_of(DType type) { return type == DType::f16 ? 0x7c00 : 0x7f80; }

/// By search, with ties to even.
uint16_t nearest(DType type, double value) {
  const double size = std::abs(value);
  uint32_t low = 0;
  uint32_t high = infinity_of(type);
  while (high - low > 1) {
    const uint32_t middle = (low + high) / 2;
    (value_of(type, middle) <= size ? low : high) = middle;
  }
  const double tie = (value_of(type, low) + value_of(type, high)) / 2;
  const uint32_t bits = size < tie || (size == tie && low % 2 == 0) ? low : high;
  return static_cast<uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0));
}

uint32_t pair_of(uint32_t low, uint32_t high) { return low | high << 16; }

struct Exchanges {
  static constexpr int kThreads = 64;
  struct Results {
    float across;
    int narrow;
    std::int64_t wide;
    int neighbour;
    bool in_warp, in_block, in_none;
    uint64_t found;
  } of[kThreads];
  uint64_t word;

  SINKWELL_DEVICE void run(int thread) {
    Results& own = of[thread];
    own.across = gpu::across_lanes(static_cast<float>(thread), 5);
    own.narrow = gpu::from_lane(-thread, 31 - thread % 32);
    own.wide = gpu::from_lane(thread * std::int64_t{0x100000001}, 7);
    own.in_warp = gpu::any_in_warp(thread == 40);
    own.in_block = gpu::any_in_block(thread == 40);
    own.in_none = gpu::any_in_block(false);
    int* shared = aligned_shared<int>();
    shared[thread] = thread + gpu::block_size();
    gpu::sync_warp();
    own.neighbour = shared[thread ^ 1];
    own.found = gpu::swap_if_zero(&word, thread + 1);
  }
};

TEST(CudaInstructions, ThreadsExchangeValuesAndVote) {
  Exchanges all{};
  launch(all);
  for (int thread = 0; thread < Exchanges::kThreads; ++thread) {
    SCOPED_TRACE(thread);
    const Exchanges::Results& own = all.of[thread];
    EXPECT_EQ(own.across, thread ^ 5);
    EXPECT_EQ(own.narrow, -(thread ^ 31));
    EXPECT_EQ(own.wide, thread < 32 ? 0x700000007 : 0x2700000027);
    EXPECT_EQ(own.neighbour, 64 + (thread ^ 1));
    EXPECT_EQ(own.in_warp, thread >= 32);
    EXPECT_TRUE(own.in_block && !own.in_none);
    EXPECT_EQ(own.found, all.word == thread + 1U ? 0 : all.word);
  }
  EXPECT_NE(all.word, 0U);
}

template <DType Half>
struct Pairs {
  static constexpr int kThreads = 256;
  struct Numbers {
    float low, high;
    uint32_t a, b;
    uint32_t packed, product, sum;
  } of[kThreads];

  SINKWELL_DEVICE void run(int thread) {
    Numbers& own = of[thread];
    own.packed = gpu::pack<Half>(own.low, own.high);
    own.product = gpu::multiply_pairs<Half>(own.a, own.b);
    if constexpr (Half == DType::bf16) own.sum = gpu::add_bf16_pairs(own.a, own.b);
  }
};

template <DType Half>
void expect_rounding_to_nearest() {
  std::mt19937 random(1);
  const auto finite = [&] { return random() % infinity_of(Half) | (random() & 0x8000); };
  Pairs<Half> all{};
  for (auto& own : all.of) {
    const uint32_t below = finite();
    own.low = static_cast<float>((value_of(Half, below) + value_of(Half, below + 1)) / 2);
    own.high = static_cast<float>(value_of(Half, finite()) * 0.7);
    own.a = pair_of(finite(), finite());
    own.b = pair_of(finite(), own.a >> 16 ^ (random() & 0x807f));
  }
  all.of[0].high = 3.4e38F;
  launch(all);
  for (const auto& own : all.of) {
    const auto each_half = [&](auto operation) {
      return pair_of(
          nearest(Half, operation(value_of(Half, own.a), value_of(Half, own.b))),
          nearest(Half, operation(value_of(Half, own.a >> 16), value_of(Half, own.b >> 16))));
    };
    EXPECT_EQ(own.packed, pair_of(nearest(Half, own.low), nearest(Half, own.high)));
    EXPECT_EQ(own.product, each_half(std::multiplies<double>()));
    if constexpr (Half == DType::bf16) {
      EXPECT_EQ(own.sum, each_half(std::plus<double>()));
    }
  }
}

TEST(CudaInstructions, PairsOfHalvesRoundToNearestEven) {
  expect_rounding_to_nearest<DType::f16>();
  expect_rounding_to_nearest<DType::bf16>();
}

struct Scalars {
  static constexpr int kThreads = 32;
  struct Numbers {
    float x, power, cos, sin, widened;
    uint32_t spread;
  } of[kThreads];

  SINKWELL_DEVICE void run(int thread) {
    Numbers& own = of[thread];
    own.power = gpu::power_of_two(own.x);
    gpu::cos_sin_pi(own.x, own.cos, own.sin);
    own.widened = gpu::widen_f16(0xffff0000U + thread * 0x3ff);
    own.spread = gpu::spread_bytes(0xa1b2c3d4, thread % 2);
  }
};

TEST(CudaInstructions, FunctionsOfOneNumberKeepTheirBounds) {
  Scalars all{};
  for (int i = 0; i < Scalars::kThreads; ++i) all.of[i].x = -0.37F * static_cast<float>(i);
  all.of[30].x = -130;
  all.of[31].x = -HUGE_VALF;
  launch(all);
  EXPECT_EQ(all.of[0].power, 1);
  EXPECT_EQ(all.of[30].power, 0);
  EXPECT_EQ(all.of[31].power, 0);
  for (int i = 0; i < 30; ++i) {
    const Scalars::Numbers& own = all.of[i];
    EXPECT_NEAR(own.power / std::pow(2.0, own.x), 1, 0x1p-22);
    EXPECT_NEAR(own.cos, std::cos(own.x * std::numbers::pi), 0x1p-23);
    EXPECT_NEAR(own.sin, std::sin(own.x * std::numbers::pi), 0x1p-23);
    EXPECT_EQ(own.widened, value_of(DType::f16, i * 0x3ff));
    EXPECT_EQ(own.spread, i % 2 == 0 ? 0x00c300d4U : 0x00a100b2U);
  }
}

struct Copies {
  static constexpr int kThreads = 64;
  alignas(16) uint32_t from[kThreads][8];
  uint32_t to[kThreads][7];

  SINKWELL_DEVICE void run(int thread) {
    uint32_t* own = aligned_shared<uint32_t>() + thread * 8;
    gpu::copy_async<16>(own, from[thread]);
    gpu::commit_copies();
    gpu::copy_async<8>(own + 4, from[thread] + 4);
    gpu::copy_async<4>(own + 6, from[thread] + 6);
    gpu::commit_copies();
    gpu::commit_copies();
    gpu::wait_for_copies<2>();
    for (int i = 0; i < 4; ++i) to[thread][i] = own[i];
    gpu::wait_for_copies<1>();
    gpu::sync_block();
    for (int i = 4; i < 7; ++i)
      to[thread ^ 32][i] = aligned_shared<uint32_t>()[(thread ^ 32) * 8 + i];
  }
};

TEST(CudaInstructions, CopiesArriveGroupByGroup) {
  Copies all{};
  for (int i = 0; i < Copies::kThreads * 8; ++i) all.from[i / 8][i % 8] = i + 1;
  launch(all);
  for (int thread = 0; thread < Copies::kThreads; ++thread) {
    for (int i = 0; i < 7; ++i) EXPECT_EQ(all.to[thread][i], thread * 8U + i + 1);
  }
}

struct Loads {
  static constexpr int kThreads = 32;
  uint32_t plain[kThreads][4];
  uint32_t transposed[kThreads][4];

  /// The element in row r and column c of matrix m is 100m + 10r + c. The rows are out of order.
  SINKWELL_DEVICE void run(int lane) {
    uint16_t* row = aligned_shared<uint16_t>() + lane * 5 % 32 * 24;
    for (int c = 0; c < 8; ++c) row[c] = static_cast<uint16_t>(lane / 8 * 100 + lane % 8 * 10 + c);
    gpu::sync_warp();
    gpu::load_matrices<false>(plain[lane], row);
    gpu::load_matrices<true>(transposed[lane], row);
  }
};

TEST(CudaInstructions, LdmatrixGivesEachFourLanesARowOrAColumn) {
  Loads all{};
  launch(all);
  for (int lane = 0; lane < 32; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const int in_row = 100 * matrix + 10 * (lane / 4) + 2 * (lane % 4);
      const int in_column = 100 * matrix + 20 * (lane % 4) + lane / 4;
      EXPECT_EQ(all.plain[lane][matrix], pair_of(in_row, in_row + 1));
      EXPECT_EQ(all.transposed[lane][matrix], pair_of(in_column, in_column + 10));
    }
  }
}

constexpr int kRows = 64;
constexpr int kColumns = 128;
constexpr int kSteps = 2;

/// c += a x b, over two steps of 16.
struct Matrices {
  uint16_t a[kSteps][kRows][16];
  uint16_t b[kSteps][kColumns][16];
  float c[kRows][kColumns];

  SINKWELL_DEVICE static uint32_t word(const uint16_t (&terms)[16], int thread, int half) {
    const int first = half * 8 + thread % 4 * 2;
    return terms[first] | uint32_t{terms[first + 1]} << 16;
  }
  SINKWELL_DEVICE static int row(int thread, int half) {
    return thread / 32 * 16 + half * 8 + thread % 32 / 4;
  }
  SINKWELL_DEVICE uint32_t left(int step, int thread, int i) const {
    return word(a[step][row(thread, i % 2)], thread, i / 2);
  }
  SINKWELL_DEVICE float& sum(int tile, int thread, int i) {
    return c[row(thread, i / 2)][tile * 8 + thread % 4 * 2 + i % 2];
  }
};

template <DType Half>
struct WarpProducts : Matrices {
  static constexpr int kThreads = 128;
  int steps;

  SINKWELL_DEVICE void run(int thread) {
    for (int step = 0; step < steps; ++step) {
      for (int tile = 0; tile < kColumns / 8; ++tile) {
        uint32_t fragment[4];
        float sums[4];
        for (int i = 0; i < 4; ++i) fragment[i] = left(step, thread, i);
        for (int i = 0; i < 4; ++i) sums[i] = sum(tile, thread, i);
        const auto& column = b[step][tile * 8 + thread % 32 / 4];
        gpu::multiply_add<Half>(sums, fragment, word(column, thread, 0), word(column, thread, 1));
        for (int i = 0; i < 4; ++i) sum(tile, thread, i) = sums[i];
      }
    }
  }
};

Matrices by_mma(DType type, const Matrices& operands, int steps) {
  const auto multiply = [](auto all) -> Matrices {
    launch(all);
    return all;
  };
  return type == DType::f16 ? multiply(WarpProducts<DType::f16>{operands, steps})
                            : multiply(WarpProducts<DType::bf16>{operands, steps});
}

/// `draw` is given the number of the row or column.
template <class Draw>
Matrices drawn(DType type, const Draw& draw) {
  Matrices all{};
  for (int step = 0; step < kSteps; ++step) {
    for (int k = 0; k < 16; ++k) {
      for (int i = 0; i < kRows; ++i) all.a[step][i][k] = nearest(type, draw(i));
      for (int i = 0; i < kColumns; ++i) all.b[step][i][k] = nearest(type, draw(i));
    }
  }
  for (int i = 0; i < kRows; ++i) {
    for (float& sum : all.c[i]) sum = static_cast<float>(4 * draw(i));
  }
  return all;
}

/// Some rows are mostly zeros, and in some the sizes lie far apart.
Matrices spread_out(DType type) {
  std::mt19937 random(2);
  std::normal_distribution<double> normal;
  return drawn(type, [&](int line) {
    if (static_cast<int>(random() % 8) < line / 4 % 5 * 2) return 0.0;
    return std::ldexp(normal(random), -static_cast<int>(random() % (1 + line % 4 * 6)));
  });
}

TEST(CudaInstructions, MmaIsExactOnSmallIntegers) {
  for (const DType type : {DType::f16, DType::bf16}) {
    std::mt19937 random(3);
    const Matrices given = drawn(type, [&](int) { return static_cast<int>(random() % 31) - 15; });
    const Matrices found = by_mma(type, given, 1);
    for (int row = 0; row < kRows; ++row) {
      for (int column = 0; column < kColumns; ++column) {
        double sum = given.c[row][column];
        for (int k = 0; k < 16; ++k) {
          sum += value_of(type, given.a[0][row][k]) * value_of(type, given.b[0][column][k]);
        }
        ASSERT_EQ(found.c[row][column], sum) << "row " << row << ", column " << column;
      }
    }
  }
}

/// Sizes from the least denormal to beyond the largest number, a few infinities, and a NaN.
Matrices extreme(DType type) {
  std::mt19937 random(4);
  std::normal_distribution<double> normal;
  const std::array exponents = type == DType::f16 ? std::array{-22, -14, -7, 0, 7, 12, 13, 14}
                                                  : std::array{-130, -75, -68, -60, 0, 60, 63, 120};
  Matrices all =
      drawn(type, [&](int line) { return std::ldexp(normal(random), exponents[line % 8]); });
  for (int row = 0; row < kRows; ++row)
    std::fill_n(all.c[row], kColumns / 2, row < 32 ? 0.0F : -0.0F);
  std::fill_n(all.a[0][9], 16, 0);
  all.a[0][4][3] = all.b[0][12][5] = static_cast<uint16_t>(infinity_of(type));
  all.b[0][20][0] = 0x7fff;
  all.c[5][100] = -HUGE_VALF;
  return all;
}

std::vector<Sample> samples_of(Matrices (*operands)(DType)) {
  std::vector<Sample> samples;
  for (const DType type : {DType::f16, DType::bf16}) {
    const Matrices given = operands(type);
    const Matrices found = by_mma(type, given, 1);
    for (int row = 0; row < kRows; ++row) {
      for (int column = 0; column < kColumns; ++column) {
        samples.push_back({type == DType::f16, std::to_array(given.a[0][row]),
                           std::to_array(given.b[0][column]),
                           std::bit_cast<uint32_t>(given.c[row][column]),
                           std::bit_cast<uint32_t>(found.c[row][column])});
      }
    }
  }
  return samples;
}

TEST_F(CudaInstructionsOfHopper, MmaRoundsAsTheModelDoes) {
  EXPECT_TRUE(follow_the_model(samples_of(spread_out)));
}

TEST_F(CudaInstructionsOfHopper, MmaUnderflowsAndOverflowsAsTheModelDoes) {
  EXPECT_TRUE(follow_the_model(samples_of(extreme)));
}

TEST(CudaInstructions, SamplesOfTheTensorCoresAreWrittenOnRequest) {
  const char* path = std::getenv("SINKWELL_TENSOR_CORE_SAMPLES");
  if (path == nullptr) GTEST_SKIP() << "SINKWELL_TENSOR_CORE_SAMPLES names no file.";
  std::ofstream file(path);
  file << device_name() << '\n';
  for (const auto operands : {spread_out, extreme}) {
    const std::vector<Sample> samples = samples_of(operands);
    for (std::size_t i = 0; i < samples.size(); i += 37) file << samples[i] << '\n';
  }
  file.close();
  EXPECT_TRUE(file) << path << " cannot be written.";
}

template <DType Half, bool Transposed, int Tiles>
struct WarpgroupProducts : Matrices {
  static constexpr int kThreads = 128;
  static constexpr int kImage = 64 * kColumns;
  /// b as it lies in shared memory, and the descriptors that it would have at address 0.
  uint16_t image[kImage];
  uint64_t descriptors[kSteps];
  /// The same product without c.
  float alone[kRows][kColumns];

  SINKWELL_DEVICE void run([[maybe_unused]] int thread) {
#ifdef SINKWELL_COMPILES_HOPPER
    auto* shared = aligned_shared<uint16_t>();
    for (int i = thread; i < kImage; i += kThreads) shared[i] = image[i];
    gpu::publish_writes();
    gpu::sync_block();
    const uint64_t first = descriptors[0] + gpu::shared_address(shared) / 16;
    const uint64_t second = descriptors[1] + gpu::shared_address(shared) / 16;
    uint32_t fragments[kSteps][4];
    float added[Tiles][4];
    float replaced[Tiles][4];
    SINKWELL_UNROLL
    for (int i = 0; i < kSteps * 4; ++i) {
      fragments[i / 4][i % 4] = left(i / 4, thread, i % 4);
      gpu::pin(fragments[i / 4][i % 4]);
    }
    SINKWELL_UNROLL
    for (int i = 0; i < Tiles * 4; ++i) {
      added[i / 4][i % 4] = replaced[i / 4][i % 4] = sum(i / 4, thread, i % 4);
      gpu::pin(added[i / 4][i % 4]);
      gpu::pin(replaced[i / 4][i % 4]);
    }
    gpu::begin_products();
    gpu::start_product<Half, Transposed, true>(added, fragments[0], first);
    gpu::start_product<Half, Transposed, true>(added, fragments[1], second);
    gpu::commit_products();
    gpu::begin_products();
    gpu::start_product<Half, Transposed, false>(replaced, fragments[0], first);
    gpu::start_product<Half, Transposed, true>(replaced, fragments[1], second);
    gpu::commit_products();
    gpu::wait_for_products<1>();
    SINKWELL_UNROLL
    for (int i = 0; i < Tiles * 4; ++i) {
      gpu::pin(added[i / 4][i % 4]);
      sum(i / 4, thread, i % 4) = added[i / 4][i % 4];
    }
    gpu::wait_for_products<0>();
    SINKWELL_UNROLL
    for (int i = 0; i < Tiles * 4; ++i) {
      gpu::pin(replaced[i / 4][i % 4]);
      alone[row(thread, i % 4 / 2)][i / 4 * 8 + thread % 4 * 2 + i % 2] = replaced[i / 4][i % 4];
    }
#endif
  }
};

/// Cuts b into panels whose rows have `width` bytes. Rows of 16 bytes have no swizzle.
void lay_out(const Matrices& all, bool transposed, int width, uint16_t* image,
             uint64_t* descriptors) {
  const int panel = (transposed ? kSteps * 16 : kColumns) * width;
  const auto offset = [&](int column, int depth) {
    const int along = 2 * (transposed ? column : depth);
    return along / width * panel + (transposed ? depth : column) * width + along % width;
  };
  for (int depth = 0; depth < kSteps * 16; ++depth) {
    for (int column = 0; column < kColumns; ++column) {
      const int plain = offset(column, depth);
      image[(plain ^ plain / 128 * 16 % width) / 2] = all.b[depth / 16][column][depth % 16];
    }
  }
  const uint64_t mode = width == 128 ? 1 : (width == 64 ? 2 : (width == 32 ? 3 : 0));
  const uint64_t leading = mode == 0 ? offset(0, 8) : (transposed ? panel : 16);
  const uint64_t stride = mode == 0 ? offset(8, 0) : 8 * width;
  for (int step = 0; step < kSteps; ++step) {
    descriptors[step] =
        offset(0, step * 16) / 16 | leading / 16 << 16 | stride / 16 << 32 | mode << 62;
  }
}

int count_differences(const float (&a)[kRows][kColumns], const float (&b)[kRows][kColumns],
                      int columns) {
  int count = 0;
  for (int row = 0; row < kRows; ++row) {
    for (int i = 0; i < columns; ++i) {
      count += std::bit_cast<uint32_t>(a[row][i]) != std::bit_cast<uint32_t>(b[row][i]);
    }
  }
  return count;
}

template <DType Half, bool Transposed, int Tiles>
void expect_the_bits_of_mma() {
  const Matrices given = spread_out(Half);
  Matrices without = given;
  for (auto& row : without.c) std::ranges::fill(row, 0.0F);
  const Matrices added = by_mma(Half, given, kSteps);
  const Matrices alone = by_mma(Half, without, kSteps);
  for (const int width : {16, 32, 64, 128}) {
    SCOPED_TRACE(testing::Message() << (Half == DType::f16 ? "f16, " : "bf16, ") << Tiles * 8
                                    << " columns, rows of " << width << " bytes");
    WarpgroupProducts<Half, Transposed, Tiles> all{given, {}, {}, {}};
    lay_out(given, Transposed, width, all.image, all.descriptors);
    launch(all);
    EXPECT_EQ(count_differences(all.c, added.c, Tiles * 8), 0);
    EXPECT_EQ(count_differences(all.alone, alone.c, Tiles * 8), 0);
  }
}

template <bool Transposed>
void expect_the_bits_of_mma_in_every_form() {
  expect_the_bits_of_mma<DType::f16, Transposed, 8>();
  expect_the_bits_of_mma<DType::f16, Transposed, 16>();
  expect_the_bits_of_mma<DType::bf16, Transposed, 8>();
  expect_the_bits_of_mma<DType::bf16, Transposed, 16>();
}

TEST_F(CudaInstructionsOfHopper, WgmmaHasTheBitsOfMmaWithEverySwizzle) {
  expect_the_bits_of_mma_in_every_form<false>();
}

TEST_F(CudaInstructionsOfHopper, TransposedWgmmaHasTheBitsOfMmaWithEverySwizzle) {
  expect_the_bits_of_mma_in_every_form<true>();
}

/// One warp fills a ring of two slots, and the rest of its warpgroup exits. Two other warpgroups
/// take turns to read each tile, and to append their number to `turns`.
struct Pipeline {
  static constexpr int kThreads = 384;
  static constexpr int kTiles = 7;
  alignas(16) uint32_t tiles[kTiles][256];
  uint32_t seen[kTiles][256];
  uint64_t turns;

  struct Ring {
    uint32_t slots[2][256];
    gpu::Barrier full[2];
    gpu::Barrier empty[2];
  };

#ifdef SINKWELL_COMPILES_HOPPER
  SINKWELL_DEVICE void produce(Ring& ring, int lane) const {
    for (int tile = 0; tile < kTiles; ++tile) {
      const int slot = tile % 2;
      gpu::wait_for_phase(ring.empty[slot], (tile / 2 + 1) % 2);
      if (lane == 0) {
        gpu::arrive_expecting(ring.full[slot], 1024);
        gpu::copy_in_bulk(ring.slots[slot], tiles[tile], 16, ring.full[slot]);
        gpu::copy_in_bulk(ring.slots[slot] + 4, tiles[tile] + 4, 1008, ring.full[slot]);
      }
      gpu::sync_warp();
    }
  }

  SINKWELL_DEVICE void consume(Ring& ring, int thread) {
    const int team = thread / 128;
    if (team == 1) gpu::pass_by(1, 256);
    for (int tile = 0; tile < kTiles; ++tile) {
      gpu::wait_for_phase(ring.full[tile % 2], tile / 2 % 2);
      seen[tile][thread] = ring.slots[tile % 2][255 - thread];
      gpu::arrive(ring.empty[tile % 2]);
      gpu::wait_at(1 + team, 256);
      if (thread % 128 == 77) turns = turns << 4 | (team + 1);
      gpu::sync_warp();
      if (team == 0 || tile + 1 < kTiles) gpu::pass_by(2 - team, 256);
    }
  }
#endif

  SINKWELL_DEVICE void run([[maybe_unused]] int thread) {
#ifdef SINKWELL_COMPILES_HOPPER
    Ring& ring = *aligned_shared<Ring>();
    if (thread < 2) {
      gpu::start_barrier(ring.full[thread], 1);
      gpu::start_barrier(ring.empty[thread], 256);
      gpu::publish_writes();
    }
    gpu::sync_block();
    if (thread < 128) {
      gpu::lower_registers_to<40>();
      if (thread < 32) produce(ring, thread);
    } else {
      gpu::raise_registers_to<232>();
      consume(ring, thread - 128);
    }
#endif
  }
};

TEST_F(CudaInstructionsOfHopper, AProducerFeedsTwoWarpgroupsThatTakeTurns) {
  for (int launches = 0; launches < 16; ++launches) {  // the emulation's order changes by launch
    Pipeline all{};
    for (int i = 0; i < Pipeline::kTiles * 256; ++i) all.tiles[i / 256][i % 256] = i;
    launch(all);
    ASSERT_EQ(all.turns, 0x12121212121212U);
    for (int i = 0; i < Pipeline::kTiles * 256; ++i) {
      ASSERT_EQ(all.seen[i / 256][i % 256], i ^ 255U);
    }
  }
}

}  // namespace
}  // namespace sinkwell::test
