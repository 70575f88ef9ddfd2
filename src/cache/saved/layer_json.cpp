#include "cache/saved/layer_json.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <iterator>
#include <type_traits>
#include <utility>

#include "cache/saved/json.h"
#include "core/refusal.h"
#include "core/storage.h"

namespace sinkwell::saved {
namespace {

template <class Record>
concept IsRope = std::is_same_v<std::remove_const_t<Record>, Rope>;

/// Calls `visit(name, field)` for each field of a `Rope` or a `Layer`.
template <class Record, class Visit>
void each_field(Record& record, const Visit& visit) {
  if constexpr (IsRope<Record>) {
    visit("theta", record.theta);
    visit("dims", record.dims);
    visit("interleaved", record.interleaved);
    visit("frequencies", record.frequencies);
    visit("magnitude", record.magnitude);
  } else {
    visit("kv_heads", record.kv_heads);
    visit("head_dim", record.head_dim);
    visit("value_dim", record.value_dim);
    visit("values_in_keys", record.values_in_keys);
    visit("window", record.window);
    visit("sink_tokens", record.sink_tokens);
    visit("chunk", record.chunk);
    visit("storage", record.storage);
    visit("rope", record.rope);
    visit("streaming", record.streaming);
    visit("shares", record.shares);
    visit("recall", record.recall);
  }
}

/// A class, so that the overloads can call each other in any order.
struct Json {
  static std::string print(Index value) { return std::to_string(value); }
  static void read(JsonReader& json, Index& value) { value = json.count(); }

  static std::string print(bool value) { return value ? "true" : "false"; }
  static void read(JsonReader& json, bool& value) { value = json.boolean(); }

  static std::string print(double value) {
    std::array<char, 32> text{};
    return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
  }
  static void read(JsonReader& json, double& value) { value = json.number(); }

  static std::string print(Storage value) { return json_string(codec_of(value).name); }
  static void read(JsonReader& json, Storage& value) {
    const std::string name = json.string();
    const auto* found = std::ranges::find(kStorageNames, name);
    if (found == kStorageNames.end()) {
      refuse<FormatError>("is damaged: a layer has the unknown storage ", shown(name), ".");
    }
    value = static_cast<Storage>(found - kStorageNames.begin());
  }

  static std::string print(StoragePair pair) {
    return pair.key == pair.value ? print(pair.key) : print(std::vector{pair.key, pair.value});
  }
  static void read(JsonReader& json, StoragePair& pair) {
    if (!json.at_array()) {
      read(json, pair.key);
      pair.value = pair.key;
      return;
    }
    std::vector<Storage> both;
    read(json, both);
    if (both.size() != 2) json.fail("a pair of storage types before this");
    pair = {both[0], both[1]};
  }

  template <class Value>
  static std::string print(const std::optional<Value>& value) {
    return value ? print(*value) : "null";
  }
  template <class Value>
  static void read(JsonReader& json, std::optional<Value>& value) {
    if (!json.null()) read(json, value.emplace());
  }

  template <class Item>
  static std::string print(const std::vector<Item>& items) {
    JsonList list('[');
    for (const Item& item : items) list.add(print(item));
    return list.text();
  }
  template <class Item>
  static void read(JsonReader& json, std::vector<Item>& items) {
    json.array([&] {
      if (items.size() == kMaxLayers) json.fail(message("at most ", kMaxLayers, " items"));
      read(json, items.emplace_back());
    });
  }

  template <class Record>
    requires std::is_aggregate_v<Record>
  static std::string print(const Record& record) {
    JsonList object('{');
    each_field(record, [&](std::string_view name, const auto& field) {
      // Format 1 has no such field.
      if (name != "recall" || print(field) != "null") object.add(name, print(field));
    });
    return object.text();
  }
  template <class Record>
    requires std::is_aggregate_v<Record>
  static void read(JsonReader& json, Record& record) {
    json.object([&](const std::string& key) {
      bool known = false;
      each_field(record, [&](std::string_view name, auto& field) {
        if (name != key) return;
        read(json, field);
        known = true;
      });
      if (!known)
        refuse<FormatError>("is damaged: a layer has the unknown field ", shown(key), ".");
    });
  }
};

/// Each field's name and text, with the defaults filled in that two equal layers may differ by.
std::vector<std::pair<std::string_view, std::string>> fields_of(Layer layer) {
  layer.value_dim = value_dim(layer);
  std::vector<std::pair<std::string_view, std::string>> fields;
  each_field(layer, [&](std::string_view name, const auto& field) {
    fields.emplace_back(name, Json::print(field));
  });
  return fields;
}

template <class... Parts>
[[noreturn]] void refuse_layers(const Parts&... parts) {
  refuse<FormatError>("was saved from other layers: ", parts...,
                      ". Load it into a cache with equal layers.");
}

std::string shortened(std::string text) {
  constexpr std::size_t kMost = 120;
  if (text.size() > kMost) text.erase(kMost).append("...");
  return text;
}

void require_equal(std::size_t index, const Layer& layer, const CheckedLayer& own) {
  const auto given = fields_of(layer);
  const auto expected = fields_of(own.spec);
  for (std::size_t i = 0; i < given.size(); ++i) {
    const auto& [name, text] = given[i];
    // A host gives a layer its rope for the sake of streaming, so that is the difference to name.
    if (name == "rope" && layer.streaming != own.spec.streaming) continue;
    if (name == "rope" ? make_rotation(layer) == own.rotation : given[i] == expected[i]) continue;
    refuse_layers("its layer ", index, " has ", name, " ", shortened(text),
                  ", and the cache's has ", shortened(expected[i].second));
  }
}

}  // namespace

Layers layers_of(const detail::CacheState& cache) {
  Layers layers;
  for (const auto& layer : cache.layers) {
    layers.push_back(layer ? std::optional(layer->spec) : std::nullopt);
  }
  return layers;
}

std::string print_layers(const Layers& layers) {
  if (layers.size() > kMaxLayers) {
    refuse("save: the cache has ", layers.size(), " layers, but a file holds at most ", kMaxLayers,
           ".");
  }
  return Json::print(layers);
}

Layers parse_layers(std::string_view text) {
  Layers layers;
  JsonReader json(text, "its list of layers");
  Json::read(json, layers);
  json.end();
  try {
    const detail::CacheState trial(layers, {});
  } catch (const ArgumentError& error) {
    refuse<FormatError>("is damaged: no cache can have its layers. ", error.what());
  }
  return layers;
}

void require_equal(const Layers& layers, const detail::CacheState& cache) {
  if (layers.size() != cache.layers.size()) {
    refuse_layers("it has ", layers.size(), " layers, and the cache has ", cache.layers.size());
  }
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const auto& given = layers[index];
    const auto& own = cache.layers[index];
    if (given && own) {
      require_equal(index, *given, *own);
    } else if (given || own) {
      refuse_layers("layer ", index, " is an attention layer only in the ", own ? "cache" : "file");
    }
  }
}

}  // namespace sinkwell::saved
