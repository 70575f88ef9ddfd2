// The fused append-and-attend op of an exported program. Its schema is in
// sinkwell/executorch/_op.py.

#include <executorch/extension/kernel_util/make_boxed_from_unboxed_functor.h>
#include <executorch/runtime/kernel/kernel_includes.h>
#include <executorch/runtime/kernel/thread_parallel_interface.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>
#include <forward_list>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sinkwell/error.h"
#include "sinkwell/ring.h"
#include "sinkwell/runtime.h"

namespace sinkwell {
namespace {

namespace et = ::executorch::runtime;
using HostTensor = ::executorch::aten::Tensor;
using ::executorch::aten::ArrayRef;
using ::executorch::aten::ScalarType;
using Index = std::int64_t;

Storage to_storage(std::string_view name) {
  const auto* found = std::ranges::find(kStorageNames, name);
  if (found == kStorageNames.end()) {
    throw ArgumentError("the storage is " + std::string(name) + ", which this release lacks.");
  }
  return static_cast<Storage>(found - kStorageNames.begin());
}

DType to_dtype(const char* name, ScalarType type) {
  if (type == ScalarType::Float) return DType::f32;
  if (type == ScalarType::Half) return DType::f16;
  if (type == ScalarType::BFloat16) return DType::bf16;
  throw ArgumentError(std::string(name) + " must be float32, float16 or bfloat16.");
}

/// From [1, tokens, heads, dim].
Tensor to_view(const char* name, const HostTensor& tensor) {
  if (tensor.dim() != 4 || tensor.size(0) != 1) {
    throw ArgumentError(std::string(name) + " must have the shape [1, tokens, heads, dim].");
  }
  const auto strides = tensor.strides();
  return {tensor.mutable_data_ptr(),
          to_dtype(name, tensor.scalar_type()),
          {tensor.size(1), tensor.size(2), tensor.size(3)},
          {strides[1], strides[2], strides[3]}};
}

std::optional<ConstTensor> to_view(const char* name, const std::optional<HostTensor>& tensor) {
  return tensor ? std::optional<ConstTensor>(to_view(name, *tensor)) : std::nullopt;
}

template <class Element>
std::span<Element> to_span(const char* name, const HostTensor& tensor, ScalarType type) {
  if (tensor.dim() != 1 || tensor.scalar_type() != type) {
    throw ArgumentError(std::string(name) + " must have one axis, and the type " +
                        et::toString(type) + ".");
  }
  return {static_cast<Element*>(tensor.mutable_data_ptr()),
          static_cast<std::size_t>(tensor.numel())};
}

Index first_position(const HostTensor& tensor, Index tokens) {
  const auto positions = to_span<const Index>("cache_position", tensor, ScalarType::Long);
  if (tokens == 0 || std::ssize(positions) != tokens) {
    throw ArgumentError("cache_position has " + std::to_string(positions.size()) +
                        " positions for " + std::to_string(tokens) +
                        " tokens. Give at least one token, and a position for each.");
  }
  const auto gap = std::ranges::adjacent_find(positions, [](Index position, Index next) {
    return next <= position || next - 1 != position;
  });
  if (gap != positions.end()) {
    throw ArgumentError("cache_position goes from " + std::to_string(gap[0]) + " to " +
                        std::to_string(gap[1]) + ", but must count up by 1.");
  }
  return positions.front();
}

/// What a call says about its ring. Comparing two allocates nothing.
struct Description {
  /// Without its rope.
  Layer layer;
  RingOptions options;
  double magnitude = 1;

  bool operator==(const Description&) const = default;
};

/// An op has no state of its own, so each thread keeps the few layouts that it has met.
const Ring& ring_of(const Description& description, std::span<const double> frequencies) {
  struct Known {
    Description description;
    std::vector<double> frequencies;
    Ring ring;
  };
  thread_local std::forward_list<Known> rings;
  for (const Known& known : rings) {
    if (known.description == description && std::ranges::equal(known.frequencies, frequencies)) {
      return known.ring;
    }
  }
  const std::vector<double> kept(frequencies.begin(), frequencies.end());
  Layer layer = description.layer;
  if (!kept.empty()) layer.rope = Rope{.frequencies = kept, .magnitude = description.magnitude};
  rings.push_front({description, kept, Ring(layer, description.options)});
  return rings.front().ring;
}

Threads host_threads() {
  return {.count = std::clamp<Index>(::executorch::extension::get_thread_count(), 1, kMaxThreads),
          .pool = [](int workers, const std::function<void(int)>& work) {
            ::executorch::extension::parallel_for(0, workers, 1, [&work](Index begin, Index end) {
              for (Index worker = begin; worker < end; ++worker) work(static_cast<int>(worker));
            });
          }};
}

void resize(HostTensor& out, const Tensor& query, Index value_dim) {
  const std::array<std::size_t, 4> shape{1, static_cast<std::size_t>(query.shape[0]),
                                         static_cast<std::size_t>(query.shape[1]),
                                         static_cast<std::size_t>(value_dim)};
  if (et::resize_tensor(out, ArrayRef<std::size_t>(shape.data(), shape.size())) != et::Error::Ok) {
    throw ArgumentError("the program has no room for the output of " + std::to_string(shape[1]) +
                        " tokens. Split the input.");
  }
}

void fail(et::KernelRuntimeContext& context, et::Error code, const std::exception& error) {
  ET_LOG(Error, "sinkwell: %s", error.what());
  context.fail(code);
}

HostTensor& ring_attention(et::KernelRuntimeContext& context, const HostTensor& query,
                           const std::optional<HostTensor>& key,
                           const std::optional<HostTensor>& value,
                           const std::optional<HostTensor>& sinks, const HostTensor& positions,
                           HostTensor& memory, std::optional<double> scale,
                           std::optional<double> softcap, Index kv_heads, Index value_dim,
                           Index sink_tokens, std::optional<Index> window,
                           std::string_view key_storage, std::string_view value_storage,
                           ArrayRef<double> frequencies, double magnitude, bool streaming,
                           Index max_forward, std::optional<Index> max_length, HostTensor& out) {
  // ExecuTorch is built without exceptions, so none may leave.
  try {
    const Tensor queries = to_view("query", query);
    const Layer layer{.kv_heads = kv_heads,
                      .head_dim = queries.shape[2],
                      .value_dim = value_dim,
                      .window = window,
                      .sink_tokens = sink_tokens,
                      .storage = {to_storage(key_storage), to_storage(value_storage)},
                      .streaming = streaming,
                      .shares = key ? std::nullopt : std::optional<Index>(0)};
    const Ring& ring = ring_of({layer, {max_forward, max_length}, magnitude},
                               {frequencies.data(), frequencies.size()});
    resize(out, queries, value_dim);
    Ring::AttentionArgs args{.memory = to_span<std::byte>("memory", memory, ScalarType::Byte),
                             .position = first_position(positions, queries.shape[0]),
                             .query = queries,
                             .key = to_view("key", key),
                             .value = to_view("value", value),
                             .out = to_view("out", out),
                             .scale = scale,
                             .softcap = softcap,
                             .threads = host_threads()};
    if (sinks) args.sinks = to_span<const float>("sinks", *sinks, ScalarType::Float);
    ring.attention(args);
  } catch (const ArgumentError& error) {
    fail(context, et::Error::InvalidArgument, error);
  } catch (const StateError& error) {
    fail(context, et::Error::InvalidState, error);
  } catch (const DeviceError& error) {
    fail(context, et::Error::NotSupported, error);
  } catch (const std::exception& error) {  // what is left is a lack of memory
    fail(context, et::Error::MemoryAllocationFailed, error);
  }
  return out;
}

}  // namespace
}  // namespace sinkwell

EXECUTORCH_LIBRARY(sinkwell, "ring_attention.out", sinkwell::ring_attention);
