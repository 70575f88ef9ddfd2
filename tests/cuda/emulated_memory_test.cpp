// Where a cache's memory comes from and when it goes back, which only the emulated device can show.
#include <cstring>
#include <map>

#include "driver.h"
#include "machine.h"
#include "on_device.h"

namespace sinkwell::test {
namespace {

using emulation::machine;

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it allocates nothing
const Layer kRing{.kv_heads = 1, .head_dim = 64, .window = 20, .sink_tokens = 2, .rope = Rope{}};

class EmulatedMemory : public testing::Test {
 protected:
  void TearDown() override { machine() = {}; }

  static Index free_bytes() {
    std::size_t free = 0;
    std::size_t total = 0;
    must(cudaMemGetInfo(&free, &total));
    return static_cast<Index>(free);
  }
};

TEST_F(EmulatedMemory, AFullDeviceRefusesTheStepAndKeepsTheSequence) {
  machine().memory = std::size_t{8} << 20U;
  OnDevice others;
  others.allocate(std::size_t{4} << 20U);
  Cache cache({kRing}, {.device = Device::cuda});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(kRing, 0, 1));
  const Index before = cache.bytes_in_use();
  EXPECT_TRUE(
      refuses<CapacityError>("memory ran out", [&] { return cache.step({{sequence, 20000}}); }));
  EXPECT_EQ(cache.bytes_in_use(), before);
  EXPECT_EQ(sequence.length(), 1);
}

TEST_F(EmulatedMemory, TrimLeavesTheDeviceRoomForOthers) {
  Cache cache({kRing}, {.device = Device::cuda});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(kRing, 0, 1));
  cache.trim();
  const Index before = free_bytes();
  cache.step({{sequence, 20000}}).abort();
  EXPECT_LT(free_bytes(), before);
  cache.trim();
  EXPECT_EQ(free_bytes(), before);
  EXPECT_FLOAT_EQ(feed(cache, sequence, probe_tokens(kRing, 1, 1))[0].out[0], 0.5);
}

TEST_F(EmulatedMemory, AHostGetsAPageBackOnlyAfterTheWorkAndTheCopiesThatReadIt) {
  const Layer layer{.kv_heads = 1, .head_dim = 64};
  OnDevice device;
  int returned = 0;
  const PageAllocator allocator{
      .allocate = [&](Index bytes, Index /*alignment*/) { return device.allocate(bytes); },
      .deallocate =
          [&](void* memory, Index bytes) {
            std::memset(memory, 0xff, bytes);
            ++returned;
          }};
  Cache cache({layer}, {.device = Device::cuda, .allocator = &allocator});
  Sequence parent = cache.new_sequence();
  feed(cache, parent, probe_tokens(layer, 0, 7));

  Sequence reader = parent.fork();
  const auto zero = Tensor::dense(device.copy_of(std::vector<float>(64)), DType::f32, {1, 1, 64});
  const auto out = Tensor::dense(device.copy_of(std::vector<float>(64)), DType::f32, {1, 1, 64});
  Step step = cache.step({{reader, 1}});
  attention({.step = step,
             .query = zero,
             .key = zero,
             .value = zero,
             .out = out,
             .stream = device.stream()});
  step.commit();
  reader.free();
  cache.trim();
  EXPECT_EQ(returned, 1);
  EXPECT_FLOAT_EQ(device.read(static_cast<float*>(out.data), 1)[0], 21.0 / 8);

  // A step's copy of a shared page waits for the next work, and here outlasts that page's holders.
  PrefixIndex index(cache);
  index.insert(parent, std::vector<Index>(7));
  parent.rewind(1);
  step = cache.step({{parent, 1}});
  index.clear();
  cache.trim();
  EXPECT_EQ(returned, 2);
  EXPECT_FLOAT_EQ(attend(step, 0, probe_tokens(layer, 6, 1))[0].out[0], 3);
}

TEST_F(EmulatedMemory, AnAllocatorThatGivesTheHostsMemoryIsRefusedAndTheCacheGoesOn) {
  OnDevice device;
  alignas(256) std::byte on_host{};
  bool is_wrong = true;
  void* returned = nullptr;
  const PageAllocator allocator{
      .allocate = [&](Index bytes,
                      Index /*alignment*/) { return is_wrong ? &on_host : device.allocate(bytes); },
      .deallocate = [&](void* memory, Index /*bytes*/) { returned = memory; }};
  Cache cache({kRing}, {.device = Device::cuda, .allocator = &allocator});
  Sequence sequence = cache.new_sequence();
  EXPECT_TRUE(refuses<DeviceError>("allocator's memory is in the host's memory",
                                   [&] { return cache.step({{sequence, 1}}); }));
  EXPECT_EQ(returned, &on_host);
  is_wrong = false;
  EXPECT_FLOAT_EQ(feed(cache, sequence, probe_tokens(kRing, 0, 2))[1].out[0], 0.5);
}

// Like PyTorch's, this one has work of its own on the memory just before and just after the cache.
TEST_F(EmulatedMemory, AnAllocatorWithAStreamKeepsThatOrderAndNobodyWaits) {
  OnDevice host;
  OnDevice user;
  std::map<void*, Index> lent;
  const PageAllocator allocator{.allocate =
                                    [&](Index bytes, Index /*alignment*/) {
                                      void* memory = host.allocate(bytes);
                                      must(cudaMemsetAsync(memory, 0xff, bytes, host.stream()));
                                      lent[memory] = bytes;
                                      return memory;
                                    },
                                .deallocate =
                                    [&](void* memory, Index bytes) {
                                      EXPECT_EQ(lent.extract(memory).mapped(), bytes);
                                      must(cudaMemsetAsync(memory, 0xff, bytes, host.stream()));
                                    },
                                .stream = [&] { return host.stream(); }};
  const Layer layer{.kv_heads = 1, .head_dim = 64, .storage = Storage::f16};
  const auto tokens = [&](Index count, Index heads, float value) {
    return Tensor::dense(user.copy_of(std::vector(count * heads * 64, value)), DType::f32,
                         {count, heads, 64});
  };
  const std::array outs{tokens(1, 1, 0), tokens(1, 8200, 0)};
  const std::array values{tokens(1, 1, 1), tokens(1, 1, 4)};
  {
    Cache cache({layer}, {.device = Device::cuda, .allocator = &allocator});
    Sequence sequence = cache.new_sequence();
    const Index before = free_bytes();
    machine().waits = 0;
    // The second step outgrows the scratch that the first has yet to use.
    for (std::size_t i = 0; i < 2; ++i) {
      Step step = cache.step({{sequence, 1}});
      attention({.step = step,
                 .query = outs.at(i),
                 .key = values.at(i),
                 .value = values.at(i),
                 .out = outs.at(i),
                 .stream = user.stream()});
      step.commit();
    }
    EXPECT_EQ(machine().waits, 0);
    Index bytes = 0;
    for (const auto& [memory, size] : lent) bytes += size;
    EXPECT_EQ(before - free_bytes(), bytes + (Index{1} << 20)) << "all of it is the host's";
    host.wait();
  }
  EXPECT_TRUE(lent.empty());
  EXPECT_EQ(user.read(static_cast<float*>(outs[0].data), 1)[0], 1);
  EXPECT_EQ(user.read(static_cast<float*>(outs[1].data), 1)[0], 2.5);
}

TEST_F(EmulatedMemory, MaxBytesHoldsWhenPagesOfOneSizeMakeWayForAnother) {
  constexpr Index kBudget = 5'000'000;
  const Layer narrow{.kv_heads = 1, .head_dim = 64};
  const Layer wide{.kv_heads = 3, .head_dim = 128, .window = 64};
  for (const auto& layers : {std::vector<std::optional<Layer>>{narrow, wide}, {narrow, narrow}}) {
    const Index before = free_bytes();
    Cache cache(layers, {.max_bytes = kBudget, .device = Device::cuda});
    Cache on_cpu(layers);
    Sequence sequence = cache.new_sequence();
    // First the wide layer takes most of the budget. Then a long sequence needs it for the other.
    Index tokens = 64;
    while (cache.bytes_needed({{sequence, tokens + 64}}) <= kBudget) tokens += 64;
    cache.step({{sequence, tokens}}).abort();
    Sequence other = on_cpu.new_sequence();
    for (int i = 0; i < 140; ++i) {
      Step step = on_cpu.step({{other, 64}});
      for (Index index = 0; index < 2; ++index) {
        const Layer& layer = step.layer(index);
        std::vector<float> zeros(64 * layer.kv_heads * layer.head_dim);
        const auto all =
            Tensor::dense(zeros.data(), DType::f32, {64, layer.kv_heads, layer.head_dim});
        attention(
            {.step = step, .layer = index, .query = all, .key = all, .value = all, .out = all});
      }
      step.commit();
    }
    const Sequence loaded = cache.load(other.to_bytes());
    EXPECT_GT(cache.bytes_in_use(), kBudget / 3);
    EXPECT_LE(before - free_bytes(), kBudget);
  }
}

TEST_F(EmulatedMemory, ThePageTablesOfSequencesThatHaveGoneAreForgotten) {
  const Layer layer{.kv_heads = 1, .head_dim = 8, .storage = Storage::f16};
  Cache cache({layer}, {.device = Device::cuda});
  Sequence kept = cache.new_sequence();
  feed(cache, kept, probe_tokens(layer, 0, 70));
  Cache on_cpu({layer});
  Sequence prompt = on_cpu.new_sequence();
  std::vector<float> zeros(std::size_t{8200} * 8);
  const auto all = Tensor::dense(zeros.data(), DType::f32, {8200, 1, 8});
  Step first = on_cpu.step({{prompt, 8200}});
  attention({.step = first, .query = all, .key = all, .value = all, .out = all});
  first.commit();
  const Sequence parent = cache.load(prompt.to_bytes());

  // Each fork takes a table of 2 KiB. They all live, so that none has another's address. The
  // scratch takes 1 MiB besides.
  const Index before = free_bytes();
  std::vector<Sequence> forks;
  for (int round = 0; round < 40; ++round) {
    std::vector<StepEntry> entries{{kept, 1}};
    forks.reserve(2000);
    for (int i = 0; i < 50; ++i) entries.push_back({forks.emplace_back(parent.fork()), 0});
    Step step = cache.step(entries);
    EXPECT_EQ(attend(step, 0, probe_tokens(layer, 70 + round, 1))[0].out[0], (70 + round) / 2.0);
    step.commit();
  }
  EXPECT_LT(before - free_bytes(), 2000 * 2048 * 3 / 4);
}

}  // namespace
}  // namespace sinkwell::test
