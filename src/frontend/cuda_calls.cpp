// The calls of sinkwell/cuda.h: what the host can check of them, and the words for what the device
// has found.
#include <algorithm>
#include <array>
#include <limits>
#include <string>

#include "backends/cuda/backend.h"
#include "core/float_mode.h"
#include "core/refusal.h"
#include "frontend/borrowed_store.h"
#include "frontend/call_checks.h"
#include "frontend/cuda_problem.h"
#include "frontend/tensor_checks.h"
#include "sinkwell/cuda.h"

namespace sinkwell::cuda {
namespace {

constexpr Index kMostTokens = std::numeric_limits<std::int32_t>::max();
constexpr double kSmallestScale = 1e-30;

std::string words_for(Report report) {
  const auto offsets = [&](const char* name) {
    return message(name, " has ", report.value(), " at an end of sequence ", report.index(),
                   ", but offsets must not decrease, nor leave their tensor.");
  };
  const auto item = [&](const char* name, const char* rule) {
    return message(name, "[", report.index(), "] is ", report.value(), ", but ", rule, ".");
  };
  const auto sequence = [&](const char* before, const char* after) {
    return message("sequence ", report.index(), before, report.value(), after);
  };
  switch (report.flaw()) {
    case Flaw::cu_seqlens_q:
      return offsets("cu_seqlens_q");
    case Flaw::cu_seqlens_k:
      return offsets("cu_seqlens_k");
    case Flaw::cu_seqlens_k_new:
      return offsets("cu_seqlens_k_new");
    case Flaw::seqused_q:
      return item("seqused_q", "must be from 0 to the sequence's count of queries");
    case Flaw::cache_batch_idx:
      return item("cache_batch_idx", "must be a row of the cache, or of the page table");
    case Flaw::cache_seqlens:
      return item("cache_seqlens", "must be from 0 to the room that the sequence has, or -1");
    case Flaw::no_room:
      return sequence(" would have ", " tokens, which is more than it has room for.");
    case Flaw::cache_leftpad:
      return item("cache_leftpad", "must be from 0 to cache_seqlens, which includes it");
    case Flaw::page_table:
      return sequence(" has keys in page ", " of its page_table, but there is no such page.");
    case Flaw::rotary_position:
      return sequence(" has a token at position ", ", but rotary_cos has no such row.");
    case Flaw::shared_row:
      return sequence(" and another both append to row ", ". Give each its own row.");
    case Flaw::shared_slot:
      return sequence(" and another token append to one slot of page ",
                      ". Copy a shared page before appending to it.");
    case Flaw::slot:
      return item("slots", "the pages have no such slot");
    default:
      return item("slots", "so is another, and only one slot may repeat, as that of padding");
  }
}

Panels checked_panels(std::string_view name, const borrowed::Pages& pages) {
  const Index size = bytes_of(pages.dtype);
  if (std::ranges::count(pages.shape, 0) > 0) return {};
  bool in_chunks = pages.strides[3] == 1;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    in_chunks = in_chunks && (pages.shape[axis] == 1 || pages.strides[axis] * size % 16 == 0);
  }
  if (!in_chunks) {
    refuse(name, " has strides ", to_text(pages.strides), ", but on cuda the last must be 1, and ",
           "the others multiples of 16 bytes. Pass a contiguous copy.");
  }
  return {reinterpret_cast<Index>(pages.data), pages.strides[0] * size, pages.strides[1] * size,
          pages.strides[2] * size};
}

void check_pages(std::string_view call, const borrowed::Pages& keys,
                 const borrowed::Pages& values) {
  borrowed::check_pages(call, keys, values, Elements::floats_or_fp8);
  if (!is_head_size(keys.shape[3]) || values.shape[3] != keys.shape[3]) {
    refuse(call, ": key_pages has heads of ", keys.shape[3], " and value_pages of ",
           values.shape[3], ", but on cuda both must be 64, 128 or 256, and equal.");
  }
  if (keys.dtype == DType::f32 || values.dtype != keys.dtype) {
    refuse(call, ": key_pages and value_pages must have one dtype on cuda: f16, bf16 or fp8.");
  }
}

void take_pages(const borrowed::Pages& keys, const borrowed::Pages& values, Batch& batch) {
  batch.pages = keys.shape[0];
  Problem& problem = batch.problem;
  problem.stored = keys.dtype;
  problem.page_size = keys.shape[1];
  problem.keys = checked_panels("attention: key_pages", keys);
  problem.values = checked_panels("attention: value_pages", values);
}

void take_new(const ConstTensor& key, const ConstTensor& value, const borrowed::Pages& keys,
              const borrowed::Pages& values, Problem& problem) {
  check_writable("store: key_pages", keys);
  check_writable("store: value_pages", values);
  const std::array<Index, 3> shape{key.shape[0], keys.shape[2], keys.shape[3]};
  check_tensor("store: key", key, shape, "[tokens, kv_heads, dim]", Elements::floats_or_fp8);
  check_tensor("store: value", value, shape, "[tokens, kv_heads, dim]", Elements::floats_or_fp8);
  for (const borrowed::Pages* pages : {&keys, &values}) {
    const char* name = "the pages that are stored into";
    check_apart("store: key", key, name, *pages);
    check_apart("store: value", value, name, *pages);
    check_apart("attention: query", problem.query, name, *pages);
  }
  problem.key = key;
  problem.value = value;
}

/// One that is not given has no data.
Integers<1> checked_integers(const char* name, const std::optional<Integers<1>>& given,
                             Index count) {
  if (!given) return {};
  if (given->shape[0] != count || (given->data == nullptr && count > 0)) {
    refuse("attention: ", name, " has ", given->shape[0], " numbers, but needs ", count, ".");
  }
  return *given;
}

Matrix checked_matrix(const char* name, const std::optional<Matrix>& given,
                      const std::array<Index, 2>& shape) {
  if (!given) return {};
  if (given->shape != shape) {
    refuse("attention: ", name, " has shape ", to_text(given->shape), ", but must have ",
           to_text(shape), ".");
  }
  check_readable(name, *given, Elements::floats);
  return *given;
}

void check_even(const char* name, Index tokens, Index batch, bool has_offsets) {
  if (batch == 0 ? tokens == 0 || has_offsets : has_offsets || tokens % batch == 0) return;
  refuse("attention: ", name, " has ", tokens, " tokens, which ", batch,
         " sequences cannot share equally. Give their offsets.");
}

Lengths checked_lengths(const AttentionArgs& args) {
  const Index batch = args.batch;
  check_even("query", args.query.shape[0], batch, args.cu_seqlens_q.has_value());
  if (args.key) check_even("key", args.key->shape[0], batch, args.cu_seqlens_k_new.has_value());
  if (args.key && !args.cache_seqlens) {
    refuse("attention: k and v are given without cache_seqlens, which says where they go.");
  }
  if (args.cu_seqlens_k_new && !args.key) refuse("attention: cu_seqlens_k_new is given without k.");
  if (args.rotary_seqlens && !args.rotary_cos) {
    refuse("attention: rotary_seqlens is given without rotary_cos.");
  }
  return {checked_integers("cu_seqlens_q", args.cu_seqlens_q, batch + 1),
          checked_integers("cu_seqlens_k", args.cu_seqlens_k, batch + 1),
          checked_integers("cu_seqlens_k_new", args.cu_seqlens_k_new, batch + 1),
          checked_integers("seqused_q", args.seqused_q, batch),
          checked_integers("cache_seqlens", args.cache_seqlens, batch),
          checked_integers("cache_batch_idx", args.cache_batch_idx, batch),
          checked_integers("cache_leftpad", args.cache_leftpad, batch),
          checked_integers("rotary_seqlens", args.rotary_seqlens, batch)};
}

/// The most keys that a sequence can have.
Index checked_room(const AttentionArgs& args) {
  const auto [pages, page_size, kv_heads, dim] = args.key_pages.shape;
  check_bounds("attention: on cuda, the tokens in a page", page_size, args.page_table ? 1 : 0,
               kMostTokens);
  if (!args.page_table && args.cu_seqlens_k) {
    if (pages == 1 && !args.cache_batch_idx) return page_size;
    refuse("attention: cu_seqlens_k without page_table takes one page, and no cache_batch_idx.");
  }
  const Index rows = args.page_table ? args.page_table->shape[0] : pages;
  if (rows < args.batch && !args.cache_batch_idx) {
    refuse("attention: ", args.page_table ? "page_table" : "key_pages", " has ", rows,
           " rows, but there are ", args.batch, " sequences.");
  }
  if (!args.page_table) return page_size;
  const Index columns = args.page_table->shape[1];
  check_bounds("attention: on cuda, the pages in a row of page_table", columns, 0,
               kMostTokens / page_size);
  if (rows > 0 && columns > 0 && args.page_table->data == nullptr) {
    refuse("attention: page_table has no data. Point it at memory.");
  }
  return columns * page_size;
}

Rotary checked_rotary(const AttentionArgs& args) {
  if (!args.rotary_cos && !args.rotary_sin) return {};
  if (!args.rotary_cos || !args.rotary_sin) {
    refuse("attention: only one of rotary_cos and rotary_sin is given. Pass both.");
  }
  if (!args.key) {
    refuse("attention: rotary_cos and rotary_sin are given without k and v. As in flash-attn, ",
           "they apply only to a call that appends: rotate q yourself.");
  }
  const auto shape = args.rotary_cos->shape;
  check_bounds("attention: the width of rotary_cos", shape[1], 0, args.query.shape[2] / 2);
  return {.pairs = static_cast<int>(shape[1]),
          .interleaved = args.rotary_interleaved,
          .queries_advance = args.window || args.ahead || args.chunk,
          .cos = checked_matrix("rotary_cos", args.rotary_cos, shape),
          .sin = checked_matrix("rotary_sin", args.rotary_sin, shape)};
}

Problem checked_problem(const AttentionArgs& args) {
  check_pages("attention", args.key_pages, args.value_pages);
  check_bounds("attention: batch", args.batch, 0, Report::kLastIndex);
  if (args.window) check_bounds("attention: window", *args.window, 1, kMaxLength);
  if (args.chunk) check_bounds("attention: chunk", *args.chunk, 1, kMaxLength);
  if (args.ahead) check_bounds("attention: ahead", *args.ahead, 0, kMaxLength);
  const auto [pages, page_size, kv_heads, dim] = args.key_pages.shape;
  CheckedLayer layer({.kv_heads = kv_heads, .head_dim = dim});
  layer.rule = Rule(0, args.window, args.chunk, args.ahead);
  const Index tokens = args.query.shape[0];
  Problem problem = to_cuda(checked_call(
      {args.query, args.out, args.lse, args.scale, args.softcap, args.sinks, Device::cuda}, layer,
      tokens, dim));
  check_apart("attention: out", args.out, "key_pages", args.key_pages);
  check_apart("attention: out", args.out, "value_pages", args.value_pages);

  problem.batch = static_cast<int>(args.batch);
  problem.table = args.page_table.value_or(Integers<2>{});
  problem.rotary = checked_rotary(args);
  problem.q_descale = checked_matrix("q_descale", args.q_descale, {args.batch, kv_heads});
  problem.k_descale = checked_matrix("k_descale", args.k_descale, {args.batch, kv_heads});
  problem.v_descale = checked_matrix("v_descale", args.v_descale, {args.batch, kv_heads});
  problem.alibi_slopes =
      checked_matrix("alibi_slopes", args.alibi_slopes, {args.batch, args.query.shape[1]});
  problem.most_queries = args.cu_seqlens_q ? tokens : tokens / std::max<Index>(args.batch, 1);
  problem.most_segments = ceil_div(checked_room(args), kSegmentTokens);
  if (args.window && args.ahead) {
    const Index seen = *args.window + *args.ahead + problem.most_queries;
    problem.most_segments = std::min(problem.most_segments, ceil_div(seen, kSegmentTokens) + 1);
  }
  return problem;
}

void run(const Batch& batch, const Workspace& workspace, void* stream) {
  if (!workspace) refuse("attention: workspace is missing. Give a source of device memory.");
  if (batch.problem.query.shape[0] + batch.problem.key.shape[0] == 0) return;
  run_batch(batch, workspace, stream);
}

}  // namespace

void check() {
  const Report report = take_report();
  if (report.flaw() == Flaw::none) return;
  refuse("An earlier call was refused on the device, and wrote nothing: ", words_for(report));
}

void attention(const AttentionArgs& args) {
  const StandardFloatMode mode;
  check();
  if (args.key.has_value() != args.value.has_value()) {
    refuse("attention: only one of k and v is given. Pass both to append, or neither.");
  }
  Batch batch{.problem = checked_problem(args),
              .lengths = checked_lengths(args),
              .paged = args.page_table.has_value()};
  take_pages(args.key_pages, args.value_pages, batch);
  if (args.key && args.value) {
    take_new(*args.key, *args.value, args.key_pages, args.value_pages, batch.problem);
    batch.problem.descale_new = args.key->dtype != args.key_pages.dtype;
  }
  if (args.batch > 0) run(batch, args.workspace, args.stream);
}

void store(const StoreArgs& args) {
  const StandardFloatMode mode;
  check();
  check_pages("store", args.key_pages, args.value_pages);
  const auto scale = [](const char* name, double value) {
    return static_cast<float>(checked_number(name, value, kSmallestScale));
  };
  Batch batch{.problem = {.rule = Rule(0, {}, {}, {}),
                          .dim = static_cast<int>(args.key_pages.shape[3]),
                          .kv_heads = static_cast<int>(args.key_pages.shape[2]),
                          .slots = checked_integers("slots", args.slots, args.key.shape[0]),
                          .key_scale = scale("store: key_scale", args.key_scale),
                          .value_scale = scale("store: value_scale", args.value_scale)}};
  take_pages(args.key_pages, args.value_pages, batch);
  take_new(args.key, args.value, args.key_pages, args.value_pages, batch.problem);
  run(batch, args.workspace, args.stream);
}

}  // namespace sinkwell::cuda
