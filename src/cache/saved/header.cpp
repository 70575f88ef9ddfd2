#include "cache/saved/header.h"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <string_view>
#include <utility>

#include "cache/budget.h"
#include "cache/history.h"
#include "cache/saved/crc32.h"
#include "cache/saved/json.h"
#include "cache/saved/safetensors.h"
#include "core/refusal.h"

namespace sinkwell::saved {
namespace {

constexpr Index kVersion = 2;
constexpr std::string_view kUser = "user.";
constexpr std::size_t kCrcDigits = 8;

/// A tensor that the layers and the length call for.
struct Expected {
  std::string name;
  std::string_view dtype;
  Index element_bytes;
  std::vector<Index> shape;
  Index bytes;
  /// Its place in `Header::stored`, and in the offsets there.
  std::size_t stored;
  std::size_t part;
};

/// The oldest that can hold these layers, so that older releases read all that they can.
Index version_of(const SavedInfo& info) {
  const auto needs_2 = [](const std::optional<Layer>& layer) {
    return layer && (layer->recall || outlier_words(*layer) > 0);
  };
  return std::ranges::any_of(info.layers, needs_2) ? 2 : 1;
}

std::vector<LayerData> stored_layers(const SavedInfo& info, Index oldest_query, Index version) {
  std::vector<LayerData> stored;
  for (Index index = 0; index < std::ssize(info.layers); ++index) {
    const auto& layer = info.layers[index];
    if (!layer || layer->shares) continue;
    TokenParts<Index> sizes = token_bytes(*layer);
    if (version < 2) sizes.key_outliers = 0;
    stored.push_back({.layer = index,
                      .sinks = {0, std::min(layer->sink_tokens, info.length)},
                      .recent = detail::held_keys(keeping_rule(*layer), info.length, oldest_query),
                      .sizes = sizes.all()});
  }
  return stored;
}

std::vector<Expected> expected_tensors(const Header& header) {
  constexpr std::array kNames{"keys", "key_scales", "values", "value_scales", "key_outliers"};
  std::vector<Expected> tensors;
  for (std::size_t i = 0; i < header.stored.size(); ++i) {
    const LayerData& data = header.stored[i];
    const Layer layer = header.info.layers[data.layer].value_or(Layer{});
    const Index rows = data.sinks.size() + data.recent.size();
    const std::array codecs{codec_of(layer.storage.key), kCodec<Storage::f32>,
                            codec_of(layer.storage.value), kCodec<Storage::f32>,
                            Codec{.name = {}, .bits = 32, .file_type = "U32"}};
    const auto& sizes = data.sizes;
    for (std::size_t part = 0; part < sizes.size(); ++part) {
      if (sizes[part] == 0) continue;
      const Codec& codec = codecs[part];
      const Index element_bytes = ceil_div(codec.bits, 8);
      std::vector shape{rows, layer.kv_heads};
      if (part % 2 == 0) shape.push_back(sizes[part] / layer.kv_heads / element_bytes);
      tensors.push_back({message("layers.", data.layer, ".", kNames[part]), codec.file_type,
                         element_bytes, shape, detail::add_product(0, rows, sizes[part]), i, part});
    }
  }
  return tensors;
}

std::string print_crc(std::uint32_t crc) {
  std::array<char, kCrcDigits> digits{};
  const std::string text(digits.data(),
                         std::to_chars(digits.data(), digits.data() + kCrcDigits, crc, 16).ptr);
  return std::string(kCrcDigits - text.size(), '0') + text;
}

/// Where the digits of the header's own checksum are, or npos. In a JSON string a quote has a
/// backslash before it, so a caller's metadata cannot pass for this key.
std::size_t find_header_crc(const std::string& front) {
  constexpr std::string_view kKey = R"("header_crc32")";
  std::size_t at = front.find(kKey);
  while (at != std::string::npos && at > 0 && front[at - 1] == '\\') at = front.find(kKey, at + 1);
  if (at != std::string::npos) at = front.find('"', at + kKey.size());
  return at == std::string::npos || front.size() - at <= kCrcDigits ? std::string::npos : at + 1;
}

/// The checksum of a front whose own digits count as zeros.
std::string header_crc(std::string front, std::size_t digits) {
  front.replace(digits, kCrcDigits, print_crc(0));
  return print_crc(crc32(std::as_bytes(std::span(front))));
}

/// Takes a field out of the metadata.
std::string take(Metadata& metadata, const std::string& key) {
  auto field = metadata.extract(key);
  if (field.empty()) refuse<FormatError>("is damaged: its header has no ", shown(key), ".");
  return std::move(field.mapped());
}

Index take_count(Metadata& metadata, const std::string& key, Index most) {
  const std::string text = take(metadata, key);
  const std::string what = "its " + key;
  JsonReader json(text, what);
  const Index count = json.count();
  json.end();
  if (count > most) {
    refuse<FormatError>("is damaged: ", what, " is ", count, ", but can be at most ", most, ".");
  }
  return count;
}

std::uint32_t take_crc(Metadata& metadata, const std::string& key) {
  const std::string text = take(metadata, key);
  std::uint32_t crc = 0;
  std::from_chars(text.data(), text.data() + text.size(), crc, 16);
  if (print_crc(crc) != text) {
    refuse<FormatError>("is damaged: its ", key, " is ", shown(text),
                        ", but must be 8 lower-case hexadecimal digits.");
  }
  return crc;
}

/// Returns the version. It comes before the checksum, which a later format may define differently.
Index check_identity(const std::string& front, Metadata& metadata) {
  const auto format = metadata.extract("format");
  if (format.empty() || format.mapped() != "sinkwell") {
    refuse<FormatError>("is a safetensors file, but not a sequence that sinkwell saved",
                        format.empty() ? "" : ": its format is " + shown(format.mapped()), ".");
  }
  const Index version = take_count(metadata, "version", detail::kTooManyBytes);
  if (version > kVersion) {
    refuse<FormatError>("has format version ", version, ", which is newer than the ", kVersion,
                        " that this release reads. Upgrade sinkwell.");
  }
  const std::string stated = print_crc(take_crc(metadata, "header_crc32"));
  const std::size_t digits = find_header_crc(front);
  if (digits == std::string::npos || header_crc(front, digits) != stated) {
    refuse<FormatError>("is damaged: its header does not match its checksum.");
  }
  if (version < 1) refuse<FormatError>("is damaged: there is no format version 0.");
  return version;
}

Metadata user_metadata(const Metadata& rest) {
  Metadata own;
  for (const auto& [key, value] : rest) {
    if (!key.starts_with(kUser)) {
      refuse<FormatError>("is damaged: its header has the unknown key ", shown(key), ".");
    }
    own[key.substr(kUser.size())] = value;
  }
  return own;
}

void find_tensors(Header& header, std::map<std::string, TensorEntry> tensors) {
  for (const Expected& expected : expected_tensors(header)) {
    const auto found = tensors.extract(expected.name);
    if (found.empty()) refuse<FormatError>("is damaged: it has no tensor ", expected.name, ".");
    const TensorEntry& tensor = found.mapped();
    if (tensor.dtype != expected.dtype || tensor.shape != expected.shape ||
        tensor.bytes.size() != expected.bytes) {
      std::string shape;
      for (const Index size : expected.shape) shape += message(shape.empty() ? "" : ", ", size);
      refuse<FormatError>("is damaged: for its layers and its length, ", expected.name, " must be ",
                          expected.dtype, " [", shape, "] in ", expected.bytes, " bytes.");
    }
    header.stored[expected.stored].offsets[expected.part] = tensor.bytes.begin;
  }
  if (!tensors.empty()) {
    refuse<FormatError>("is damaged: it has the unknown tensor ", shown(tensors.begin()->first),
                        ".");
  }
}

}  // namespace

Header make_header(SavedInfo info, Index oldest_query) {
  Index text_bytes = 0;
  for (const auto& [key, value] : info.metadata) {
    check_header_bytes(text_bytes += std::ssize(key) + std::ssize(value));
    if (!is_utf8(key) || !is_utf8(value)) {
      refuse("save: the metadata under ", shown(key), " is not UTF-8. Encode other bytes as text.");
    }
  }
  Header header;
  header.stored = stored_layers(info, oldest_query, version_of(info));
  header.info = std::move(info);
  header.oldest_query = oldest_query;
  // With the widest elements first, every tensor is aligned.
  std::vector<Expected> tensors = expected_tensors(header);
  for (const Index element_bytes : {4, 2, 1}) {
    for (const Expected& tensor : tensors) {
      if (tensor.element_bytes != element_bytes) continue;
      header.stored[tensor.stored].offsets[tensor.part] = header.data_bytes;
      header.data_bytes += tensor.bytes;
    }
  }
  return header;
}

std::string print_header(const Header& header) {
  Contents contents;
  contents.metadata = {{"format", "sinkwell"},
                       {"version", std::to_string(version_of(header.info))},
                       {"layers", print_layers(header.info.layers)},
                       {"length", std::to_string(header.info.length)},
                       {"oldest_query", std::to_string(header.oldest_query)},
                       {"data_crc32", print_crc(header.data_crc)},
                       {"header_crc32", print_crc(0)}};
  for (const auto& [key, value] : header.info.metadata) {
    contents.metadata[std::string(kUser) + key] = value;
  }
  for (const Expected& tensor : expected_tensors(header)) {
    const Index offset = header.stored[tensor.stored].offsets[tensor.part];
    contents.tensors[tensor.name] = {
        std::string(tensor.dtype), tensor.shape, {offset, offset + tensor.bytes}};
  }
  std::string front = print_front(contents);
  const std::size_t digits = find_header_crc(front);
  return front.replace(digits, kCrcDigits, header_crc(front, digits));
}

Header read_header(const Source& source) {
  const std::string front = read_front(source);
  Contents contents = parse_front(front);
  Metadata& metadata = contents.metadata;
  const Index version = check_identity(front, metadata);

  Header header;
  SavedInfo& info = header.info;
  header.data_bytes = source.size() - std::ssize(front);
  header.data_crc = take_crc(metadata, "data_crc32");
  info.layers = parse_layers(take(metadata, "layers"));
  info.length = take_count(metadata, "length", kMaxLength);
  header.oldest_query = take_count(metadata, "oldest_query", info.length);
  info.metadata = user_metadata(metadata);
  header.stored = stored_layers(info, header.oldest_query, version);
  check_coverage(contents, header.data_bytes);
  find_tensors(header, std::move(contents.tensors));

  const bool holds_everything = std::ranges::all_of(header.stored, [&](const LayerData& data) {
    return data.sinks.size() + data.recent.size() == info.length;
  });
  info.rewindable = detail::rewindable(info.length, header.oldest_query, holds_everything);
  return header;
}

}  // namespace sinkwell::saved
