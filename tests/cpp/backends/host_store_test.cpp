#include "backends/cpu/host_store.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace sinkwell::cpu {
namespace {

constexpr Index kMebibyte = 1 << 20;

TEST(HostStore, HandsAReleasedPageOutAgain) {
  HostStore store({});
  const PageId page = store.allocate(4096);
  EXPECT_NE(store.allocate(4096), page);
  store.release(page);
  EXPECT_NE(store.allocate(8192), page);
  EXPECT_EQ(store.allocate(4096), page);
}

TEST(HostStore, UsesTheIdOfATrimmedPageForAnotherSize) {
  HostStore store({});
  const PageId page = store.allocate(4096);
  store.release(page);
  store.trim();
  EXPECT_EQ(store.allocate(8192), page);
  EXPECT_NE(store.allocate(4096), page);
}

#ifdef __linux__
bool is_resident(std::byte* page, Index bytes) {
  std::vector<unsigned char> flags(bytes / sysconf(_SC_PAGESIZE));
  EXPECT_EQ(mincore(page, bytes, flags.data()), 0);
  return std::ranges::any_of(flags, [](unsigned char flag) { return (flag & 1U) != 0; });
}

TEST(HostStore, GivesUpSparePagesOfAnotherSizeToStayWithinMaxBytes) {
  HostStore store({.max_bytes = 10 * kMebibyte});
  static_cast<void>(store.allocate(4 * kMebibyte));  // so that the next has only a part of a slab
  const PageId page = store.allocate(4 * kMebibyte);
  std::byte* spare = store.address_of(page);
  std::memset(spare, 1, 4 * kMebibyte);
  store.release(page);
  static_cast<void>(store.allocate(2 * kMebibyte));
  EXPECT_TRUE(is_resident(spare, 4 * kMebibyte));
  static_cast<void>(store.allocate(2 * kMebibyte));
  EXPECT_FALSE(is_resident(spare, 4 * kMebibyte));
}

TEST(HostStore, TrimEmptiesTheFreePartsOfASlabThatStays) {
  constexpr Index kSmall = 1024;
  const Index unit = sysconf(_SC_PAGESIZE);
  HostStore store({});
  static_cast<void>(store.allocate(2 * kMebibyte));  // so that the next slab holds all the rest
  std::vector<PageId> pages(3 * unit / kSmall);
  for (PageId& page : pages) {
    page = store.allocate(kSmall);
    std::memset(store.address_of(page), 1, kSmall);
  }
  std::byte* first = store.address_of(pages.front());
  const PageId held = pages[unit / kSmall];
  for (const PageId page : pages) {
    if (page != held) store.release(page);
  }
  store.trim();
  EXPECT_FALSE(is_resident(first, unit));
  EXPECT_EQ(std::count(first + unit, first + unit + kSmall, std::byte{1}), kSmall);
  EXPECT_FALSE(is_resident(first + 2 * unit, unit));
}
#endif

}  // namespace
}  // namespace sinkwell::cpu
