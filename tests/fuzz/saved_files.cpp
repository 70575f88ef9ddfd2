// The reader of saved sequences, on any bytes.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "cache/saved/crc32.h"
#include "sinkwell/sinkwell.h"
#include "targets.h"

namespace sinkwell::test {
namespace {

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// Where the JSON that starts at byte 8 ends, with the spaces after it.
std::size_t end_of_header(const std::string& file) {
  std::size_t at = 8;
  int depth = 0;
  for (bool in_string = false; at < file.size() && (depth > 0 || at == 8); ++at) {
    if (file[at] == '"') in_string = !in_string;
    if (!in_string) depth += (file[at] == '{' ? 1 : 0) - (file[at] == '}' ? 1 : 0);
    if (file[at] == '\\') ++at;
  }
  return std::min(file.find_first_not_of(' ', at), file.size());
}

void set_crc(std::string& file, std::string_view key, std::uint32_t crc) {
  std::size_t at = file.find(key);
  if (at != std::string::npos) at = file.find('"', at + key.size());
  if (at == std::string::npos || at + 9 > file.size()) return;
  for (unsigned i = 0; i < 8; ++i) {
    file[at + 1 + i] = "0123456789abcdef"[crc >> (28 - 4 * i) & 15U];
  }
}

/// With the header's size and both checksums made right, as someone with bad intentions would.
std::string forged(std::string file) {
  if (file.size() <= 8) return file;
  const std::size_t end = end_of_header(file);
  const std::uint64_t size = end - 8;
  std::memcpy(file.data(), &size, sizeof size);
  set_crc(file, R"("data_crc32")", saved::crc32(bytes_of(file).subspan(end)));
  set_crc(file, R"("header_crc32")", 0);
  set_crc(file, R"("header_crc32")", saved::crc32(bytes_of(file).first(end)));
  return file;
}

void load(Cache& cache, std::span<const std::byte> file, const SavedInfo* info) {
  try {
    Metadata metadata;
    Sequence sequence = cache.load(file, &metadata);
    if (info == nullptr) throw std::logic_error("load took a file that inspect_saved refused");
    require(sequence.length() == info->length && metadata == info->metadata, "the two disagree");
    require(sequence.rewindable() <= info->rewindable, "it can go back beyond its keys");
    sequence.rewind(sequence.rewindable() / 2);
    const std::vector<std::byte> again = sequence.to_bytes(metadata);
    sequence.free();
    std::vector<std::byte> third;
    try {
      third = cache.load(again).to_bytes(metadata);
    } catch (const Error&) {
      require(false, "a file of our own was refused");
    }
    require(third == again, "a save and a load changed the sequence");
  } catch (const FormatError&) {    // NOLINT(bugprone-empty-catch): the right answer to most files
  } catch (const CapacityError&) {  // NOLINT(bugprone-empty-catch)
  }
  require(cache.bytes_in_use() == 0, "pages were left behind");
}

void read(std::span<const std::byte> file) {
  constexpr std::int64_t kBudget = 1 << 22;
  const Layer usual{.kv_heads = 2, .head_dim = 24, .window = 4, .sink_tokens = 2};
  std::optional<SavedInfo> info;
  try {
    info = inspect_saved(file);
  } catch (const FormatError&) {
    info.reset();
  }
  Cache other({usual}, {.max_bytes = kBudget});
  load(other, file, info ? &*info : nullptr);
  if (!info) return;
  Cache equal(info->layers, {.rewind = file.size() % 2 == 0 ? 100 : 1, .max_bytes = kBudget});
  load(equal, file, &*info);
}

}  // namespace

void fuzz_saved(std::span<const std::uint8_t> input) {
  read(std::as_bytes(input));
  read(bytes_of(forged({input.begin(), input.end()})));
}

}  // namespace sinkwell::test
