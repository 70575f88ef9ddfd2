#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "sinkwell/borrowed.h"
#include "sinkwell/export.h"
#include "sinkwell/tensor.h"

// Experimental: this has never run on a GPU. Attention over keys and values that the caller owns,
// with the lengths and page tables in device memory too. Every pointer is to one device's memory.
// A call queues its work on `stream`, a cudaStream_t, never waits, and can be captured in a graph.
// With `device` set to xpu it runs there, on a `sycl::queue*`, and cannot be captured.
//
// Shapes are checked at once. Lengths, offsets and page ids are checked on the device, where a bad
// one suppresses all the call's writes. The first call of this header after that throws the
// ArgumentError, and does nothing else.
namespace sinkwell::cuda {

using sinkwell::Integers;
using Matrix = BasicTensor<const void, 2>;

/// Gives so many bytes of device memory, aligned to 16, for the call's work on its stream. It is
/// called at most once.
using Workspace = std::function<void*(std::int64_t bytes)>;

/// Fields that have flash-attn's names have its meanings, and those of `borrowed::AttentionArgs`
/// have theirs. Fill it with designated initialisers: fields are only ever appended.
struct AttentionArgs {
  std::int64_t batch = 0;
  /// [tokens, query_heads, head_dim]. Without `cu_seqlens_q`, each sequence has as many tokens.
  ConstTensor query = {};
  /// Without `page_table`, a page for each sequence, or with `cu_seqlens_k` one page for all.
  /// They are read fastest if each head of each token is contiguous, and aligned to 16 bytes.
  borrowed::Pages key_pages = {};
  borrowed::Pages value_pages = {};
  Tensor out = {};
  std::optional<std::span<float>> lse = std::nullopt;
  /// [tokens, kv_heads, head_dim], to append first. Unless they have the pages' dtype, they are
  /// divided by the descales.
  std::optional<ConstTensor> key = std::nullopt;
  std::optional<ConstTensor> value = std::nullopt;
  std::optional<Integers<1>> cu_seqlens_q = std::nullopt;
  std::optional<Integers<1>> cu_seqlens_k = std::nullopt;
  std::optional<Integers<1>> cu_seqlens_k_new = std::nullopt;
  std::optional<Integers<1>> seqused_q = std::nullopt;
  std::optional<Integers<1>> cache_seqlens = std::nullopt;
  std::optional<Integers<1>> cache_batch_idx = std::nullopt;
  std::optional<Integers<1>> cache_leftpad = std::nullopt;
  std::optional<Integers<1>> rotary_seqlens = std::nullopt;
  std::optional<Integers<2>> page_table = std::nullopt;
  std::optional<Matrix> rotary_cos = std::nullopt;
  std::optional<Matrix> rotary_sin = std::nullopt;
  bool rotary_interleaved = true;
  /// [batch, kv_heads]
  std::optional<Matrix> q_descale = std::nullopt;
  std::optional<Matrix> k_descale = std::nullopt;
  std::optional<Matrix> v_descale = std::nullopt;
  /// [batch, query_heads]
  std::optional<Matrix> alibi_slopes = std::nullopt;
  std::optional<std::int64_t> window = std::nullopt;
  std::optional<std::int64_t> chunk = std::nullopt;
  std::optional<std::int64_t> ahead = 0;
  std::optional<double> scale = std::nullopt;
  std::optional<double> softcap = std::nullopt;
  std::optional<std::span<const float>> sinks = std::nullopt;
  Workspace workspace = nullptr;
  void* stream = nullptr;
  std::optional<ConstTensor> value_query = std::nullopt;
  Device device = Device::cuda;
};

SINKWELL_API void attention(const AttentionArgs& args);

struct StoreArgs {
  borrowed::Pages key_pages = {};
  borrowed::Pages value_pages = {};
  /// [tokens, kv_heads, head_dim]
  ConstTensor key = {};
  ConstTensor value = {};
  /// Where each token goes, as in `borrowed::NewTokens`.
  Integers<1> slots = {};
  /// real = stored * scale
  double key_scale = 1;
  double value_scale = 1;
  Workspace workspace = nullptr;
  void* stream = nullptr;
  Device device = Device::cuda;
};

SINKWELL_API void store(const StoreArgs& args);

/// Throws the ArgumentError that the device has reported, if there is one. It does not wait: call
/// it after the stream has been waited for, or a graph replayed.
SINKWELL_API void check();

}  // namespace sinkwell::cuda
