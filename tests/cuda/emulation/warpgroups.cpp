#include "warpgroups.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <list>
#include <vector>

#include "descriptor.h"
#include "shared_memory.h"
#include "tensor_core.h"

namespace emulation {
namespace {

using std::to_string;

constexpr int kWarps = 4;
constexpr int kMostColumns = 128;
/// A signalling NaN, so that arithmetic in place changes it.
constexpr std::uint32_t kInFlight = 0x7fa0'0bad;

struct Operands {
  unsigned form;
  float* d;
  const std::uint32_t* a;
};

/// The 16 bytes that stay together in shared memory.
using Piece = std::array<std::uint32_t, 4>;

/// The sums of one or more products in flight, as [16, columns].
struct Accumulator {
  std::array<float*, kLanes> registers;
  int columns;
  int products;
  std::array<float, std::size_t{16} * kMostColumns> sums;
};

/// It is worked out at its start, and keeps its operands to see that they have not changed.
struct Product {
  Site site;
  int group;
  std::list<Accumulator>::iterator accumulator;
  std::array<const std::uint32_t*, kLanes> registers;
  LeftMatrix a;
  std::array<unsigned, std::size_t{2} * kMostColumns> offsets;
  std::array<Piece, std::size_t{2} * kMostColumns> b;
};

/// A list that keeps its nodes, since allocation is slow under a sanitizer.
template <class Item>
struct Pool {
  std::list<Item> used;
  std::list<Item> spare;

  auto add() {
    if (spare.empty()) spare.emplace_back();
    used.splice(used.end(), spare, spare.begin());
    return std::prev(used.end());
  }
  void remove(auto item) { spare.splice(spare.begin(), used, item); }
};

struct Warp {
  Pool<Accumulator> accumulators;
  Pool<Product> products;
  int groups = 0;
  int registers = 0;
  std::size_t steps = 0;
  /// The stack of lane 0, which stands for its registers, as it was at the last wgmma.fence.
  std::uintptr_t fenced_at = 0;
  std::vector<std::uint32_t> fenced;
};

struct Step {
  Site site;
  std::uint64_t uniform;
};

std::array<Warp, kMostWarps> warps;
/// What the foremost warp of each warpgroup has executed.
std::array<std::vector<Step>, kMostWarps / kWarps> steps;
/// For each thread of a warp. Each of a multiprocessor's four parts has its own.
std::array<int, kWarps> spare_registers;

Warp& in_step(const Meeting& meeting) {
  if ((meeting.warp / kWarps + 1) * kWarps * kLanes > here.threads) {
    fail_at(meeting.site, "a warp is not part of a whole warpgroup");
  }
  Warp& warp = warps[meeting.warp];
  std::vector<Step>& all = steps[meeting.warp / kWarps];
  if (warp.steps == all.size()) all.push_back({meeting.site, meeting.uniform});
  const Step& step = all[warp.steps++];
  if (step.site != meeting.site || step.uniform != meeting.uniform) {
    fail_at(meeting.site,
            "a warpgroup's warps have diverged, or differ in an operand: another "
            "was at " +
                name_of(step.site));
  }
  return warp;
}

/// Not by memcpy or memcmp, which a sanitizer would stop at the gaps between variables.
std::uint32_t word_at(const void* first, std::size_t index) {
  return static_cast<const volatile std::uint32_t*>(first)[index];
}

void remember_stack(Warp& warp) {
  const std::span<const std::byte> stack = stack_in_use();
  warp.fenced_at = reinterpret_cast<std::uintptr_t>(stack.data());
  warp.fenced.resize(stack.size() / 4);
  for (std::size_t i = 0; i < warp.fenced.size(); ++i) warp.fenced[i] = word_at(stack.data(), i);
}

void check_fenced(const Warp& warp, const void* registers, std::size_t count, Site site) {
  if (warp.fenced_at == 0) fail_at(site, "a product starts without begin_products");
  const std::size_t first = (reinterpret_cast<std::uintptr_t>(registers) - warp.fenced_at) / 4;
  if (first + count > warp.fenced.size()) return;
  for (std::size_t i = 0; i < count; ++i) {
    if (word_at(registers, i) != warp.fenced[first + i]) {
      fail_at(site, "a product's registers have been written since begin_products");
    }
  }
}

/// Calls `visit` with each register and its sum.
template <class Visit>
void for_each_sum(Accumulator& accumulator, const Visit& visit) {
  const int columns = accumulator.columns;
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int first = 0; first < columns / 2; first += 4) {
      float* registers = accumulator.registers[lane] + first;
      float* sums =
          &accumulator
               .sums[place_in_sums(lane, first).row * columns + place_in_sums(lane, first).column];
      for (int i = 0; i < 4; ++i) {
        visit(registers[i], sums[place_in_sums(0, i).row * columns + place_in_sums(0, i).column]);
      }
    }
  }
}

auto accumulator_of(Warp& warp, const Meeting& meeting, int columns) {
  float* d = meeting.of<Operands>(0).d;
  std::list<Accumulator>& used = warp.accumulators.used;
  for (auto other = used.begin(); other != used.end(); ++other) {
    float* first = other->registers[0];
    if (first == d && other->columns == columns) return other;
    if (std::less()(d, first + other->columns / 2) && std::less()(first, d + columns / 2)) {
      fail_at(meeting.site, "products in flight share only a part of their accumulators");
    }
  }
  check_fenced(warp, d, columns / 2, meeting.site);
  const auto added = warp.accumulators.add();
  added->columns = columns;
  added->products = 0;
  for (int lane = 0; lane < kLanes; ++lane) added->registers[lane] = meeting.of<Operands>(lane).d;
  for_each_sum(*added, [](float& own, float& sum) {
    sum = own;
    own = std::bit_cast<float>(kInFlight);
  });
  return added;
}

bool differs(const Piece& piece, const std::byte* memory) {
  Piece other;
  std::memcpy(other.data(), memory, sizeof other);
  return ((piece[0] ^ other[0]) | (piece[1] ^ other[1]) | (piece[2] ^ other[2]) |
          (piece[3] ^ other[3])) != 0;
}

/// The pieces are [columns, 2], or if `transposed` [columns / 8, 16].
void read_pieces(Product& product, std::uint64_t bits, bool transposed, unsigned columns) {
  if ((bits & ~Descriptor::kDefinedBits) != 0) {
    fail_at(product.site, "a matrix descriptor has reserved bits set");
  }
  const Descriptor descriptor(bits);
  const std::byte* published = published_memory();
  for (unsigned i = 0; i < 2 * columns; ++i) {
    const unsigned address = transposed ? descriptor.address(true, i / 16 * 8, i % 16)
                                        : descriptor.address(false, i / 2, i % 2 * 8);
    const unsigned offset = address - kSharedStart;
    if (std::size_t{offset} + sizeof(Piece) > here.shared.size()) {
      fail_at(product.site, "a matrix descriptor leads outside shared memory");
    }
    product.offsets[i] = offset;
    std::memcpy(product.b[i].data(), here.shared.data() + offset, sizeof(Piece));
    if (differs(product.b[i], published + offset)) {
      fail_at(product.site, "a product reads shared memory that was written and not published");
    }
  }
}

/// Into [8, columns] words, each with two steps of the depth.
void arrange(const Product& product, bool transposed, int columns, std::uint32_t* words) {
  using Halves = std::array<std::uint16_t, 8>;
  for (int first = 0; first < columns; first += 8) {
    const Piece* pieces = &product.b[std::size_t{2} * first];
    for (std::size_t k = 0; k < 8; ++k) {
      std::uint32_t* to = words + k * columns + first;
      if (transposed) {
        const auto even = std::bit_cast<Halves>(pieces[2 * k]);
        const auto odd = std::bit_cast<Halves>(pieces[2 * k + 1]);
        for (std::size_t n = 0; n < 8; ++n) to[n] = even[n] | std::uint32_t{odd[n]} << 16U;
      } else {
        for (std::size_t n = 0; n < 8; ++n) to[n] = pieces[2 * n + k / 4][k % 4];
      }
    }
  }
}

void start(const Meeting& meeting) {
  Warp& warp = in_step(meeting);
  const unsigned form = meeting.of<Operands>(0).form;
  const int columns = (form & kWide) != 0 ? 128 : 64;
  check_fenced(warp, meeting.of<Operands>(0).a, 4, meeting.site);
  Product& product = *warp.products.add();
  product.site = meeting.site;
  product.group = warp.groups;
  product.accumulator = accumulator_of(warp, meeting, columns);
  ++product.accumulator->products;
  for (int lane = 0; lane < kLanes; ++lane) {
    product.registers[lane] = meeting.of<Operands>(lane).a;
    for (int i = 0; i < 4; ++i) {
      const Place place = place_in_left(lane, i);
      product.a[place.row][place.column] = product.registers[lane][i];
    }
  }
  alignas(64) std::array<std::uint32_t, std::size_t{8} * kMostColumns> b;
  read_pieces(product, meeting.uniform, (form & kTransposed) != 0, columns);
  arrange(product, (form & kTransposed) != 0, columns, b.data());
  if ((form & kAdds) == 0) product.accumulator->sums.fill(0);
  add_product((form & kInF16) != 0, product.a, b.data(), product.accumulator->sums.data(), columns);
}

void check_unchanged(const Product& product) {
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const Place place = place_in_left(lane, i);
      if (word_at(product.registers[lane], i) != product.a[place.row][place.column]) {
        fail_at(product.site, "a product's left operand changes before wait_for_products");
      }
    }
  }
  for (int i = 0; i < 2 * product.accumulator->columns; ++i) {
    if (differs(product.b[i], here.shared.data() + product.offsets[i])) {
      fail_at(product.site, "a product's shared memory changes before wait_for_products");
    }
  }
}

void finish(const Meeting& meeting) {
  Warp& warp = in_step(meeting);
  std::list<Product>& products = warp.products.used;
  const int end = warp.groups - static_cast<int>(meeting.uniform);
  for (; !products.empty() && products.front().group < end;
       warp.products.remove(products.begin())) {
    const Product& product = products.front();
    check_unchanged(product);
    if (--product.accumulator->products != 0) continue;
    std::uint32_t changes = 0;
    for_each_sum(*product.accumulator, [&](float& own, float& sum) {
      changes |= std::bit_cast<std::uint32_t>(own) ^ kInFlight;
      own = sum;
    });
    if (changes != 0) {
      fail_at(product.site, "a product's accumulator is written before wait_for_products");
    }
    warp.accumulators.remove(product.accumulator);
  }
}

/// Takes them if they are there.
bool has_registers(int warp, int count) {
  int& spare = spare_registers[warp % kWarps];
  if (count - warps[warp].registers > spare) return false;
  spare -= count - warps[warp].registers;
  warps[warp].registers = count;
  return true;
}

std::string describe_registers(int warp, int count) {
  return to_string(count - warps[warp].registers) + " more registers a thread, of which " +
         to_string(spare_registers[warp % kWarps]) + " are free";
}

template <bool Raises>
void set_registers(const Meeting& meeting) {
  const int now = in_step(meeting).registers;
  const auto count = static_cast<int>(meeting.uniform);
  if (Raises ? count < now : count > now) {
    fail_at(meeting.site, std::string("a thread cannot ") + (Raises ? "raise" : "lower") +
                              " its registers from " + to_string(now) + " to " + to_string(count));
  }
  hold_warp({has_registers, describe_registers, meeting.warp, count});
}

}  // namespace

void begin_products(Site site) {
  static constexpr Instruction kFence{"wgmma.fence", [](const Meeting& all) { in_step(all); }};
  if (here.thread % kLanes == 0) remember_stack(warps[here.thread / kLanes]);
  with_warp(kFence, nullptr, site);
}

void start_product(unsigned form, float* d, const std::uint32_t* a, std::uint64_t b, Site site) {
  static constexpr Instruction kStart{"wgmma", start};
  Operands operands{form, d, a};
  with_warp(kStart, &operands, site, b);
}

void commit_products(Site site) {
  static constexpr Instruction kCommit{"wgmma.commit_group",
                                       [](const Meeting& all) { ++in_step(all).groups; }};
  with_warp(kCommit, nullptr, site);
}

void finish_products(int latest, Site site) {
  static constexpr Instruction kWait{"wgmma.wait_group", finish};
  with_warp(kWait, nullptr, site, latest);
}

void lower_registers(int count, Site site) {
  static constexpr Instruction kLower{"setmaxnreg.dec", set_registers<false>};
  with_warp(kLower, nullptr, site, count);
}

void raise_registers(int count, Site site) {
  static constexpr Instruction kRaise{"setmaxnreg.inc", set_registers<true>};
  with_warp(kRaise, nullptr, site, count);
}

void reset_warpgroups() {
  for (Warp& warp : warps) {
    warp.groups = 0;
    warp.registers = std::min(65536 / here.threads / 8 * 8, 256);
    warp.steps = 0;
    warp.fenced_at = 0;
  }
  for (std::vector<Step>& all : steps) all.clear();
  spare_registers.fill(0);
}

void check_warpgroups_ended() {
  for (here.thread = 0; here.thread < here.threads; here.thread += kLanes) {
    const Warp& warp = warps[here.thread / kLanes];
    const std::vector<Step>& all = steps[here.thread / kLanes / kWarps];
    if (warp.steps < all.size()) {
      fail_at(all[warp.steps].site, "a warpgroup's warps have diverged: one never comes here");
    }
    if (!warp.products.used.empty()) {
      fail_at(warp.products.used.front().site, "a warp exits with products in flight");
    }
  }
}

}  // namespace emulation
