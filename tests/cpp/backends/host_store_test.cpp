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
  HostStore store(std::nullopt);
  std::byte* page = store.allocate(4096);
  EXPECT_NE(store.allocate(4096), page);
  store.release(page, 4096);
  EXPECT_NE(store.allocate(8192), page);
  EXPECT_EQ(store.allocate(4096), page);
}

#ifdef __linux__
bool is_resident(std::byte* page, Index bytes) {
  std::vector<unsigned char> flags(bytes / sysconf(_SC_PAGESIZE));
  EXPECT_EQ(mincore(page, bytes, flags.data()), 0);
  return std::ranges::any_of(flags, [](unsigned char flag) { return (flag & 1U) != 0; });
}

TEST(HostStore, GivesUpSparePagesOfAnotherSizeToStayWithinMaxBytes) {
  HostStore store(6 * kMebibyte);
  std::byte* spare = store.allocate(4 * kMebibyte);
  std::memset(spare, 1, 4 * kMebibyte);
  store.release(spare, 4 * kMebibyte);
  static_cast<void>(store.allocate(2 * kMebibyte));
  EXPECT_TRUE(is_resident(spare, 4 * kMebibyte));
  static_cast<void>(store.allocate(2 * kMebibyte));
  EXPECT_FALSE(is_resident(spare, 4 * kMebibyte));
}
#endif

}  // namespace
}  // namespace sinkwell::cpu
