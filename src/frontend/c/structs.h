#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <string>
#include <vector>

#include "frontend/c/arguments.h"
#include "frontend/c/status.h"
#include "sinkwell/attention.h"
#include "sinkwell/c.h"
#include "sinkwell/cache.h"

// Each struct of the C header, as its C++ counterpart.

struct sinkwell_cache : sinkwell::Cache {};
struct sinkwell_sequence : sinkwell::Sequence {};
struct sinkwell_step : sinkwell::Step {};
struct sinkwell_recording : sinkwell::Recording {};
struct sinkwell_metadata : sinkwell::Metadata {};

namespace sinkwell::c {

/// The C codes from `first` to `last` are in the order of the C++ enumerators.
template <class Enum>
Enum to_enum(const char* name, std::int64_t code, int first, int last, const char* rule) {
  if (code < first || code > last) refuse(name, code, rule);
  return static_cast<Enum>(code - first);
}

inline Storage to_storage(const char* name, std::int64_t code, Storage otherwise) {
  if (code == 0) return otherwise;
  return to_enum<Storage>(name, code, SINKWELL_STORAGE_F32, SINKWELL_STORAGE_INT4,
                          "must be a SINKWELL_STORAGE_* or 0.");
}

inline Rope to_rope(const sinkwell_rope& given) {
  Rope rope{.theta = unless_zero(given.theta),
            .dims = unless_zero(given.dims),
            .interleaved = given.interleaved != 0};
  if (const auto all =
          span_unless_null("frequencies", given.frequencies, given.frequencies_count)) {
    rope.frequencies.emplace(all->begin(), all->end());
  }
  rope.magnitude = unless_zero(given.magnitude).value_or(rope.magnitude);
  return rope;
}

inline Layer to_layer(const sinkwell_layer& given) {
  Layer layer{.kv_heads = given.kv_heads,
              .head_dim = given.head_dim,
              .value_dim = unless_zero(given.value_dim),
              .values_in_keys = given.values_in_keys != 0,
              .window = unless_zero(given.window),
              .sink_tokens = given.sink_tokens,
              .chunk = unless_zero(given.chunk),
              .streaming = given.streaming != 0,
              .shares = unless_null(given.shares),
              .recall = unless_zero(given.recall)};
  layer.storage.key = to_storage("storage", given.storage, layer.storage.key);
  layer.storage.value = to_storage("value_storage", given.value_storage, layer.storage.key);
  if (given.rope != nullptr) layer.rope = to_rope(whole("rope", given.rope));
  return layer;
}

inline std::vector<std::optional<Layer>> to_layers(const sinkwell_layer* const* first,
                                                   std::int64_t count) {
  std::vector<std::optional<Layer>> layers;
  for (const sinkwell_layer* given : to_span("layers", first, count)) {
    layers.emplace_back();
    if (given != nullptr) layers.back() = to_layer(whole("layer", given));
  }
  return layers;
}

inline PageAllocator to_allocator(const sinkwell_cache_options& given) {
  PageAllocator allocator;
  if (given.allocate != nullptr) {
    allocator.allocate = std::bind_front(given.allocate, given.allocator_context);
  }
  if (given.deallocate != nullptr) {
    allocator.deallocate = std::bind_front(given.deallocate, given.allocator_context);
  }
  if (given.allocator_stream != nullptr) {
    allocator.stream = std::bind_front(given.allocator_stream, given.allocator_context);
  }
  return allocator;
}

/// The result refers to `allocator`, if any part of one is given.
inline CacheOptions to_options(const sinkwell_cache_options& given,
                               const PageAllocator& allocator) {
  const bool has_allocator = allocator.allocate || allocator.deallocate || allocator.stream ||
                             given.allocator_context != nullptr;
  return {.max_forward = unless_zero(given.max_forward),
          .rewind = given.rewind,
          .max_bytes = unless_null(given.max_bytes),
          .device = to_enum<Device>("device", given.device, SINKWELL_DEVICE_CPU,
                                    SINKWELL_DEVICE_XPU, "must be a SINKWELL_DEVICE_*."),
          .device_index = unless_null(given.device_index),
          .allocator = has_allocator ? &allocator : nullptr,
          .page_folder =
              given.page_folder == nullptr ? std::optional<std::string>() : given.page_folder};
}

inline std::vector<StepEntry> to_entries(const sinkwell_step_entry* first, std::int64_t count) {
  std::vector<StepEntry> entries;
  for (const sinkwell_step_entry& given : to_span("entries", first, count)) {
    entries.push_back({*required("an entry's sequence", given.sequence), given.tokens});
    if (given.parents == nullptr) continue;
    const auto parents = to_span("parents", given.parents, given.tokens);
    entries.back().tokens = Tree({parents.begin(), parents.end()});
  }
  return entries;
}

inline std::vector<StepEntry> with_spans(std::vector<StepEntry> entries, const sinkwell_span* first,
                                         std::int64_t count) {
  for (const sinkwell_span& given : to_span("spans", first, count)) {
    if (given.entry < 0 || given.entry >= std::ssize(entries)) {
      refuse("a span's entry", given.entry, "must be the index of one of the entries.");
    }
    entries[given.entry].spans.push_back({given.begin, given.end});
  }
  return entries;
}

template <class View, class Given>
View to_tensor(const char* name, const Given& given) {
  const auto dtype = to_enum<DType>(name, given.dtype, SINKWELL_DTYPE_F32, SINKWELL_DTYPE_BF16,
                                    "must be a SINKWELL_DTYPE_*.");
  // Any shape may come here. One whose product wraps is refused later.
  const auto row = static_cast<std::uint64_t>(given.shape[1]) * given.shape[2];
  View view{given.data,
            dtype,
            std::to_array(given.shape),
            {static_cast<std::int64_t>(row), given.shape[2], 1}};
  if (given.strides != nullptr) std::copy_n(given.strides, 3, view.strides.begin());
  return view;
}

inline std::optional<ConstTensor> tensor_unless_zero(const char* name,
                                                     const sinkwell_const_tensor& given) {
  if (given.data == nullptr && given.dtype == 0 && given.strides == nullptr &&
      std::ranges::count(given.shape, 0) == 3) {
    return std::nullopt;
  }
  return to_tensor<ConstTensor>(name, given);
}

/// The result refers to `given`.
template <class Args>
Threads to_threads(const Args& given) {
  using Work = std::function<void(int)>;
  Threads threads{.count = unless_zero(given.threads)};
  if (given.pool == nullptr) return threads;
  threads.pool = [&given](int workers, const Work& work) {
    const auto run = [](void* job, std::int32_t worker) { (*static_cast<Work*>(job))(worker); };
    given.pool(given.pool_context, workers, run, const_cast<Work*>(&work));
  };
  return threads;
}

/// The result refers to `given`.
template <class Args>
std::function<void()> to_poll(const Args& given) {
  if (given.poll == nullptr) return nullptr;
  return [&given] {
    if (given.poll(given.poll_context) != 0) throw Cancelled();
  };
}

/// The result refers to `given`.
inline Step::StoreArgs to_store_args(const sinkwell_step_store_args& given) {
  return {.layer = given.layer,
          .key = to_tensor<ConstTensor>("key: dtype", given.key),
          .value = tensor_unless_zero("value: dtype", given.value),
          .poll = to_poll(given),
          .threads = to_threads(given),
          .stream = unless_zero(given.stream)};
}

inline std::optional<Integers<3>> to_select(const sinkwell_attention_args& given) {
  if (given.select == nullptr && given.select_heads == 0 && given.select_count == 0) {
    return std::nullopt;
  }
  // A shape whose product wraps is refused later.
  const auto row = static_cast<std::uint64_t>(given.select_heads) * given.select_count;
  return Integers<3>{given.select,
                     true,
                     {given.query.shape[0], given.select_heads, given.select_count},
                     {static_cast<std::int64_t>(row), given.select_count, 1}};
}

/// The result refers to `given`.
inline AttentionArgs to_attention_args(const sinkwell_attention_args& given) {
  return {.step = *required("step", given.step),
          .layer = given.layer,
          .query = to_tensor<ConstTensor>("query: dtype", given.query),
          .key = tensor_unless_zero("key: dtype", given.key),
          .value = tensor_unless_zero("value: dtype", given.value),
          .out = to_tensor<Tensor>("out: dtype", given.out),
          .lse = span_unless_null("lse", given.lse, given.lse_count),
          .scale = unless_null(given.scale),
          .softcap = unless_zero(given.softcap),
          .sinks = span_unless_null("sinks", given.sinks, given.sinks_count),
          .alibi_slopes =
              span_unless_null("alibi_slopes", given.alibi_slopes, given.alibi_slopes_count),
          .poll = to_poll(given),
          .threads = to_threads(given),
          .stream = unless_zero(given.stream),
          .spans = given.no_spans == 0,
          .select = to_select(given),
          .select_block = unless_zero(given.select_block).value_or(1)};
}

}  // namespace sinkwell::c
