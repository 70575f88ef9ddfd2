#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "cache/saved/crc32.h"
#include "model.h"
#include "targets.h"

namespace sinkwell::test {
namespace {

std::string fixture(const std::string& name) {
  return SINKWELL_TESTS "/fixtures/format1/" + name + ".safetensors";
}

std::string contents_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::span<const std::byte> bytes_of(const std::string& text) {
  return std::as_bytes(std::span(text));
}

Layer ring() { return {.kv_heads = 2, .head_dim = 24, .window = 4, .sink_tokens = 2}; }

// The fixtures were saved with the avx2 kernel, and every kernel runs this. They have 20 tokens.
// The one at position p is zero but for channel p, where its key is 8 and its value is p + 1 in the
// first head and -(p + 1) in the second.
TEST(Format1, EveryStorageTypeOpens) {
  for (const Storage storage : kStorages) {
    const std::string name = std::array{"f32", "f16", "bf16", "fp8", "int8", "int4"}.at(
        static_cast<std::size_t>(storage));
    SCOPED_TRACE(name);
    Layer layer = ring();
    layer.storage = storage;
    Cache cache({layer}, {.rewind = 2});
    Metadata metadata;
    Sequence sequence = cache.load(fixture(name), &metadata);
    EXPECT_EQ(metadata, (Metadata{{"storage", name}}));
    EXPECT_TRUE(
        std::ranges::equal(sequence.to_bytes(metadata), bytes_of(contents_of(fixture(name)))));
    ASSERT_EQ(sequence.rewindable(), 2);
    sequence.rewind(2);

    // From position 18, the first head sees 0, 1, 15, 16, 17 and a zero alike. The second picks 16.
    Tokens next = constant_tokens(layer, 1, 0, 0);
    next[0].query[24 + 16] = 16;
    const std::vector<float> out = feed(cache, sequence, next)[0].out;
    for (Index c = 0; c < 24; ++c) {
      const bool is_seen = c < 2 || (c >= 15 && c < 18);
      EXPECT_NEAR(out[c], is_seen ? static_cast<double>(c + 1) / 6 : 0, 3 * accuracy(storage));
      EXPECT_NEAR(out[24 + c], c == 16 ? -17 : 0, 17 * accuracy(storage));
    }
  }
}

TEST(Format1, EveryKindOfLayerOpens) {
  const Layer chunked{.kv_heads = 2,
                      .head_dim = 24,
                      .chunk = 8,
                      .storage = {Storage::int8, Storage::f16},
                      .rope = Rope{.interleaved = true, .frequencies = {{0.5}}, .magnitude = 1.5}};
  const Layer latent{.kv_heads = 2, .head_dim = 24, .value_dim = 20, .values_in_keys = true};
  Layer sharing = latent;
  sharing.shares = 2;
  const Layer stream{.kv_heads = 2,
                     .head_dim = 24,
                     .window = 3,
                     .sink_tokens = 1,
                     .rope = Rope{.theta = 5e5, .dims = 4},
                     .streaming = true};
  const SavedInfo info = inspect_saved(fixture("kinds"));
  ASSERT_EQ(info.layers,
            (std::vector<std::optional<Layer>>{chunked, std::nullopt, latent, sharing, stream}));
  EXPECT_EQ(info.metadata.at("note"), "caf\xc3\xa9 \"\\\n");

  Cache cache(info.layers);
  Sequence sequence = cache.load(fixture("kinds"));
  Step step = cache.step({{sequence, 1}});
  const auto channel = [&](Index index, Index c) {
    return attend(step, index, constant_tokens(step.layer(index), 1, 0, 0))[0].out[c];
  };
  EXPECT_NEAR(channel(0, 16), 17.0 / 5, 0.01);
  EXPECT_NEAR(channel(2, 3), 8.0 / 21, 0.01);
  EXPECT_NEAR(channel(3, 19), 8.0 / 21, 0.01);
  EXPECT_NEAR(channel(4, 18), 19.0 / 4, 0.01);
}

TEST(Saved, TheChecksumIsThatOfTheDefinitionAtEverySize) {
  EXPECT_EQ(saved::crc32(bytes_of("123456789")), 0xcbf43926U);
  std::string text;
  std::uint32_t state = ~0U;
  for (Dice dice(0); text.size() < 700;) {
    text += static_cast<char>(dice.between(0, 255));
    state ^= static_cast<unsigned char>(text.back());
    for (int bit = 0; bit < 8; ++bit) state = state >> 1U ^ (state & 1U) * 0xedb88320U;
    ASSERT_EQ(saved::crc32(bytes_of(text)), ~state) << text.size();
  }
}

TEST(Saved, AQuantisedRingGoesOnWithTheSameBits) {
  const Layer layer{
      .kv_heads = 1, .head_dim = 16, .window = 128, .sink_tokens = 4, .storage = Storage::int8};
  Dice dice(0);
  const Tokens tokens = random_tokens(layer, 1, 1010, dice.engine());
  const Results expected = run(layer, tokens);
  Cache cache({layer}, {.rewind = 3});
  Sequence sequence = cache.new_sequence();
  for (const Index length : {0, 127, 128, 200, 1000}) {
    feed(cache, sequence, std::span(tokens).first(length).subspan(sequence.length()));
    Sequence loaded = cache.load(sequence.to_bytes());
    loaded.rewind(std::min<Index>(length, 3));
    const Index first = loaded.length();
    EXPECT_TRUE(same_bits(feed(cache, loaded, std::span(tokens).subspan(first, 10)),
                          std::span(expected).subspan(first, 10)));
  }
}

TEST(Saved, ARefusedFileLeavesNoTrace) {
  Cache cache({ring()}, {.rewind = 2, .max_bytes = 60000});
  PrefixIndex index(cache);
  const std::string whole = contents_of(fixture("bf16"));
  {
    Sequence sequence = cache.load(bytes_of(whole));
    index.insert(sequence, Text(20));
    EXPECT_TRUE(refuses<CapacityError>(
        "load: needs", [&] { return Cache({ring()}, {.max_bytes = 1000}).load(bytes_of(whole)); }));
  }
  const Sequence live = cache.load(bytes_of(whole));
  const Index before = cache.bytes_in_use();
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
    ASSERT_TRUE(refuses<FormatError>("", [&] { return cache.load(bytes_of(flipped)); })) << at;
    if (at % 7 != 1) continue;
    ASSERT_TRUE(
        refuses<FormatError>("cut short", [&] { return cache.load(bytes_of(whole).first(at)); }));
  }
  EXPECT_TRUE(refuses<FormatError>(R"(storage "f16")", [&] { return cache.load(fixture("f16")); }));
  EXPECT_EQ(cache.bytes_in_use(), before);
  EXPECT_EQ(index.stats().checkpoints, 1);
  EXPECT_EQ(cache.load(bytes_of(whole)).to_bytes(), live.to_bytes());
  EXPECT_EQ(index.stats().evictions, 1);
}

TEST(Saved, MetadataThatIsNotTextAndABusySequenceAreRefused) {
  Cache cache({ring()});
  Sequence sequence = cache.new_sequence();
  for (const char* bad : {"\xff", "\xc0\x80", "\xed\xa0\x80", "\xe2\x82", "\xf4\x90\x80\x80"}) {
    EXPECT_TRUE(refuses<ArgumentError>("UTF-8", [&] { return sequence.to_bytes({{"a", bad}}); }));
  }
  const Step step = cache.step({{sequence, 1}});
  EXPECT_TRUE(refuses<StateError>("open step", [&] { return sequence.to_bytes(); }));
}

TEST(Saved, AKillInAForkedChildLeavesTheOldFileWhole) {
  const std::string folder = testing::TempDir() + "sinkwell-" + std::to_string(getpid());
  std::filesystem::create_directory(folder);
  Cache cache({ring()});
  cache.new_sequence().save(folder + "/a");
  const std::string old = contents_of(folder + "/a");
  const auto save_until_killed = [&] {
    const rlimit limit{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    static_cast<void>(std::signal(SIGXFSZ, [](int) { static_cast<void>(std::raise(SIGKILL)); }));
    cache.load(fixture("bf16")).save(folder + "/a");
  };
  EXPECT_EXIT(save_until_killed(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(contents_of(folder + "/a"), old);
  std::filesystem::remove_all(folder);
}

class SavedProperty : public testing::TestWithParam<int> {};

TEST_P(SavedProperty, ALoadGivesTheBitsOfComputingAfresh) {
  Dice dice(GetParam());
  const Model model(dice);
  Text text = continued({}, dice.pick({0, 1, 64, 68, dice.between(2, 400)}), dice);
  const CacheOptions options{.rewind = dice.pick({0, 3, 70, 500})};
  Cache cache(model.layers, options);
  Sequence sequence = cache.new_sequence();
  model.feed(cache, sequence, text, dice.between(5, 200));
  const std::vector<std::byte> file = sequence.to_bytes();
  EXPECT_EQ(inspect_saved(file).rewindable, sequence.rewindable());

  // Other chunks, and pages that held other tokens before, give the same file.
  Sequence twin = cache.new_sequence();
  model.feed(cache, twin, continued({}, 100, dice), 100);
  twin = cache.new_sequence();
  model.feed(cache, twin, text, 333);
  EXPECT_TRUE(twin.to_bytes() == file);

  const Index rewind = dice.pick({options.rewind, 0, 10, 500});
  Cache other(model.layers, {.rewind = rewind});
  Sequence loaded = other.load(file);
  EXPECT_LE(loaded.rewindable(), sequence.rewindable());
  EXPECT_GE(loaded.rewindable(), std::min(rewind, sequence.rewindable()));
  loaded.rewind(dice.pick({0, loaded.rewindable(), dice.between(0, loaded.rewindable())}));
  loaded = other.load(loaded.to_bytes());
  text.resize(loaded.length());
  text = continued(text, dice.between(1, 70), dice);
  EXPECT_TRUE(model.agrees(text, model.feed(other, loaded, text, dice.between(1, 70))));
}

/// The fuzzer's target, on its seeds with some bytes changed, dropped or repeated.
TEST_P(SavedProperty, NoMutatedFileGetsMoreThanARefusal) {
  Dice dice(GetParam());
  const auto mutate = [&](std::string& file) {
    const auto place = [&] { return dice.between(0, std::min<Index>(std::ssize(file) - 1, 900)); };
    const std::string_view letters = "0123456789-.e\"\\u{}[],: \xc3\x80";
    const Index at = place();
    const Index kind = dice.between(0, 5);
    const std::size_t digit = file.find_first_of(letters.substr(0, 10), at);
    if (kind == 0) file.erase(at, dice.between(1, 20));
    if (kind == 1) file.insert(at, file.substr(place(), dice.between(1, 40)));
    if (kind == 2) file[at] = letters[dice.between(0, std::ssize(letters) - 1)];
    if (kind > 2 && digit != std::string::npos) {
      file.replace(digit, 1, std::to_string(dice.pick({0, 1, 2, 7, 65, kMaxLength})));
    }
  };
  std::vector<std::string> paths;
  for (const char* folder : {SINKWELL_TESTS "/fuzz/seeds", SINKWELL_TESTS "/fixtures/format1"}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      paths.push_back(entry.path());
    }
  }
  std::ranges::sort(paths);
  for (const std::string& path : paths) {
    const std::string seed = contents_of(path);
    for (int round = 0; round < 5; ++round) {
      std::string file = seed;
      for (int count = 0; count < (round + 1) / 2; ++count) mutate(file);
      ASSERT_NO_THROW(fuzz_saved({reinterpret_cast<std::uint8_t*>(file.data()), file.size()}))
          << path << ", round " << round;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, SavedProperty, seeds(60));

}  // namespace
}  // namespace sinkwell::test
