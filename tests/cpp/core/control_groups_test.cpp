#include "core/control_groups.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace sinkwell {
namespace {

/// A folder that stands in for "/".
class CpuQuota : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }

  void write_v1_quota(const std::string& folder, int cpus) const {
    write(folder + "/cpu.cfs_quota_us", std::to_string(cpus * 100000));
    write(folder + "/cpu.cfs_period_us", "100000\n");
  }

  std::string root = testing::TempDir() + "sinkwell-quota-" + std::to_string(getpid());
};

TEST_F(CpuQuota, IsTheTightestAmongAV2GroupAndItsAncestorsRoundedUp) {
  write("/proc/self/cgroup", "0::/a/b/c\n");
  write("/sys/fs/cgroup/a/b/c/cpu.max", "max 100000\n");
  write("/sys/fs/cgroup/a/b/cpu.max", "800000 100000\n");
  write("/sys/fs/cgroup/a/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu_quota(root), 3);
}

TEST_F(CpuQuota, IsFoundAtTheMountInAV1Container) {
  write("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cpu_quota(root), 1);
}

TEST_F(CpuQuota, IsAbsentWithoutALimit) {
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("/proc/self/cgroup", "1:cpu:/\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
}

TEST_F(CpuQuota, IsFoundWhereverV1IsMounted) {
  write("/proc/self/cgroup", "5:cpuset:/job\n4:cpuacct,cpu:/job\n");
  write("/proc/self/mountinfo", R"(20 1 8:1 / / rw - ext4 /dev/sda1 rw

31 20 0:27 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpuset
32 20 0:28 / /run/my\040groups\134x rw shared:9 master:2 - cgroup none rw,cpuacct,cpu
)");
  write_v1_quota("/sys/fs/cgroup/cpu/job", 1);
  write_v1_quota("/run/my groups\\x/job", 3);
  EXPECT_EQ(cpu_quota(root), 3);
}

TEST_F(CpuQuota, IsLookedUpBelowTheGroupThatAMountShows) {
  write("/proc/self/cgroup", "0::/pod/app/worker\n");
  write("/proc/self/mountinfo", R"(30 20 0:26 /pod/app /own rw - cgroup2 cgroup2 rw
31 20 0:26 /pod/ap /neighbour rw - cgroup2 cgroup2 rw
)");
  write("/own/cpu.max", "600000 100000\n");
  write("/own/worker/cpu.max", "400000 100000\n");
  write("/own/pod/cpu.max", "100000 100000\n");
  write("/neighbour/cpu.max", "100000 100000\n");
  EXPECT_EQ(cpu_quota(root), 4);
  write("/own/cpu.max", "200000 100000\n");
  EXPECT_EQ(cpu_quota(root), 2);
}

TEST_F(CpuQuota, OfANamespaceDoesNotBindAProcessThatHasLeftIt) {
  write("/proc/self/cgroup", "0::/../other\n");
  write("/proc/self/mountinfo", "30 20 0:26 / /groups rw - cgroup2 cgroup2 rw\n");
  write("/groups/cpu.max", "100000 100000\n");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
}

using MemoryLimit = CpuQuota;

TEST_F(MemoryLimit, IsTheTightestAmongAV2GroupAndItsAncestors) {
  write("/proc/self/cgroup", "0::/a/b\n");
  write("/proc/self/mountinfo", "30 20 0:26 / /unified rw - cgroup2 cgroup2 rw\n");
  write("/unified/a/b/memory.max", "max\n");
  EXPECT_EQ(memory_limit(root), std::nullopt);
  write("/unified/a/memory.max", "8589934592\n");
  EXPECT_EQ(memory_limit(root), Index{8} << 30);
}

TEST_F(MemoryLimit, ComesFromItsOwnV1Hierarchy) {
  write("/proc/self/cgroup", "3:cpu:/b\n2:memory:/a\n0::/\n");
  write("/proc/self/mountinfo", R"(30 20 0:26 / /unified rw - cgroup2 cgroup2 rw
31 20 0:27 / /cgroup/mem rw - cgroup cgroup rw,memory
)");
  write("/cgroup/mem/memory.limit_in_bytes", "9223372036854771712\n");
  write("/cgroup/mem/a/memory.limit_in_bytes", "1048576\n");
  write("/cgroup/mem/b/memory.limit_in_bytes", "4096\n");
  EXPECT_EQ(memory_limit(root), 1 << 20);
}

}  // namespace
}  // namespace sinkwell
