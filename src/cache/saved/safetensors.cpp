#include "cache/saved/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <utility>

#include "cache/saved/json.h"
#include "core/refusal.h"

namespace sinkwell::saved {
namespace {

constexpr Index kSizeBytes = 8;

void require_little_endian() {
  if constexpr (std::endian::native != std::endian::little) {
    refuse<DeviceError>("Saved caches need a little-endian processor.");
  }
}

std::string print_counts(const std::vector<Index>& counts) {
  JsonList list('[');
  for (const Index count : counts) list.add(std::to_string(count));
  return list.text();
}

std::vector<Index> read_counts(JsonReader& json) {
  constexpr std::size_t kMostAxes = 64;
  std::vector<Index> counts;
  json.array([&] {
    if (counts.size() == kMostAxes) json.fail("a shorter list");
    counts.push_back(json.count());
  });
  return counts;
}

TensorEntry read_tensor(JsonReader& json) {
  TensorEntry tensor;
  std::vector<Index> offsets;
  json.object([&](const std::string& key) {
    if (key == "dtype") {
      tensor.dtype = json.string();
    } else if (key == "shape") {
      tensor.shape = read_counts(json);
    } else if (key == "data_offsets") {
      offsets = read_counts(json);
    } else {
      refuse<FormatError>("is damaged: a tensor has the unknown field ", shown(key), ".");
    }
  });
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    refuse<FormatError>("is damaged: a tensor's data_offsets are not a start and an end.");
  }
  tensor.bytes = {offsets[0], offsets[1]};
  return tensor;
}

}  // namespace

void check_header_bytes(Index bytes) {
  if (bytes > kMaxHeaderBytes) {
    refuse("save: the header would have ", bytes, " bytes or more, but safetensors allows ",
           kMaxHeaderBytes, ". Give less metadata.");
  }
}

std::string print_front(const Contents& contents) {
  require_little_endian();
  JsonList metadata('{');
  for (const auto& [key, value] : contents.metadata) metadata.add(key, json_string(value));
  JsonList all('{');
  all.add("__metadata__", metadata.text());
  for (const auto& [name, tensor] : contents.tensors) {
    all.add(name, JsonList('{')
                      .add("dtype", json_string(tensor.dtype))
                      .add("shape", print_counts(tensor.shape))
                      .add("data_offsets", print_counts({tensor.bytes.begin, tensor.bytes.end}))
                      .text());
  }
  std::string json = all.text();
  json.resize(static_cast<std::size_t>(round_up(std::ssize(json), kSizeBytes)), ' ');
  check_header_bytes(std::ssize(json));
  const auto size = std::bit_cast<std::array<char, kSizeBytes>>(std::uint64_t{json.size()});
  return std::string(size.begin(), size.end()) + json;
}

std::string read_front(const Source& source) {
  require_little_endian();
  if (source.size() == 0) refuse<FormatError>("is empty.");
  std::string front(kSizeBytes + 1, '\0');
  if (source.size() < std::ssize(front)) {
    refuse<FormatError>("is cut short, or is not a safetensors file: it has only ", source.size(),
                        " bytes.");
  }
  source.read(0, std::as_writable_bytes(std::span(front)));
  std::array<char, kSizeBytes> first{};
  std::copy_n(front.begin(), kSizeBytes, first.begin());
  const auto size = std::bit_cast<std::uint64_t>(first);
  if (front.back() != '{') {
    refuse<FormatError>("is not a safetensors file: it starts with ", shown(front), ".");
  }
  if (std::cmp_greater(size, kMaxHeaderBytes)) {
    refuse<FormatError>("is not a safetensors file: its header would have ", size,
                        " bytes, and the format allows ", kMaxHeaderBytes, ".");
  }
  if (std::cmp_greater(size, source.size() - kSizeBytes)) {
    refuse<FormatError>("is cut short: it has ", source.size(),
                        " bytes, but its header alone needs ", size + kSizeBytes, ".");
  }
  front.resize(size + kSizeBytes);
  source.read(0, std::as_writable_bytes(std::span(front)));
  return front;
}

Contents parse_front(const std::string& front) {
  Contents contents;
  JsonReader json(std::string_view(front).substr(kSizeBytes), "its header");
  json.object([&](const std::string& name) {
    if (name != "__metadata__") {
      contents.tensors[name] = read_tensor(json);
    } else if (!json.null()) {
      json.object([&](const std::string& key) { contents.metadata[key] = json.string(); });
    }
  });
  json.end();
  return contents;
}

void check_coverage(const Contents& contents, Index data_bytes) {
  std::vector<std::pair<Index, Index>> ranges;
  ranges.reserve(contents.tensors.size());
  for (const auto& [name, tensor] : contents.tensors) {
    ranges.emplace_back(tensor.bytes.begin, tensor.bytes.end);
  }
  std::ranges::sort(ranges);
  Index covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != covered) {
      refuse<FormatError>("is damaged: its tensors ", begin < covered ? "overlap" : "leave a gap",
                          " at byte ", covered, " of the data.");
    }
    covered = end;
  }
  if (covered != data_bytes) {
    refuse<FormatError>(covered > data_bytes ? "is cut short" : "is damaged", ": it has ",
                        data_bytes, " bytes of data, but its header lists ", covered, ".");
  }
}

}  // namespace sinkwell::saved
