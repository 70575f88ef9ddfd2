// Calls in flash-attn's terms, on any device: the checks of their shapes. core/lengths.h has what
// their numbers mean.
#include <array>

#include "core/backend.h"
#include "core/findings.h"
#include "core/float_mode.h"
#include "core/refusal.h"
#include "frontend/caller_checks.h"
#include "sinkwell/cuda.h"
#include "sinkwell/detail/flash_on_host.h"

namespace sinkwell {
namespace {

using Args = cuda::AttentionArgs;

/// A device reports the index of a sequence in 24 bits.
constexpr Index kMostSequences = (1 << 24) - 1;
/// So that adding new tokens to a length cannot overflow.
constexpr Index kMostRoom = Index{1} << 60;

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

void check_rows(const Args& args) {
  const auto [pages, page_size, kv_heads, dim] = args.key_pages.shape;
  if (!args.page_table && args.cu_seqlens_k) {
    if (pages == 1 && !args.cache_batch_idx) return;
    refuse("attention: cu_seqlens_k without page_table takes one page, and no cache_batch_idx.");
  }
  const Index rows = args.page_table ? args.page_table->shape[0] : pages;
  if (rows < args.batch && !args.cache_batch_idx) {
    refuse("attention: ", args.page_table ? "page_table" : "key_pages", " has ", rows,
           " rows, but there are ", args.batch, " sequences.");
  }
  if (!args.page_table) return;
  const Index columns = args.page_table->shape[1];
  check_bounds("attention: the tokens in a page", page_size, 1, kMaxLength);
  check_bounds("attention: the pages in a row of page_table", columns, 0, kMostRoom / page_size);
  if (rows > 0 && columns > 0 && args.page_table->data == nullptr) {
    refuse("attention: page_table has no data. Point it at memory.");
  }
}

Lengths checked_lengths(const Args& args) {
  const Index batch = args.batch;
  check_bounds("attention: batch", batch, 0, kMostSequences);
  check_rows(args);
  check_even("query", args.query.shape[0], batch, args.cu_seqlens_q.has_value());
  if (args.key) check_even("key", args.key->shape[0], batch, args.cu_seqlens_k_new.has_value());
  if (args.key && !args.cache_seqlens) {
    refuse("attention: k and v are given without cache_seqlens, which says where they go.");
  }
  if (args.cu_seqlens_k_new && !args.key) refuse("attention: cu_seqlens_k_new is given without k.");
  if (args.rotary_seqlens && !args.rotary_cos) {
    refuse("attention: rotary_seqlens is given without rotary_cos.");
  }
  return {
      .sequences = batch,
      .cu_seqlens_q = checked_integers("cu_seqlens_q", args.cu_seqlens_q, batch + 1),
      .cu_seqlens_k = checked_integers("cu_seqlens_k", args.cu_seqlens_k, batch + 1),
      .cu_seqlens_k_new = checked_integers("cu_seqlens_k_new", args.cu_seqlens_k_new, batch + 1),
      .seqused_q = checked_integers("seqused_q", args.seqused_q, batch),
      .cache_seqlens = checked_integers("cache_seqlens", args.cache_seqlens, batch),
      .cache_batch_idx = checked_integers("cache_batch_idx", args.cache_batch_idx, batch),
      .cache_leftpad = checked_integers("cache_leftpad", args.cache_leftpad, batch),
      .rotary_seqlens = checked_integers("rotary_seqlens", args.rotary_seqlens, batch),
      .page_table = args.page_table.value_or(Integers<2>{}),
      .paged = args.page_table.has_value(),
      .query_rows = args.query.shape[0],
      .new_rows = args.key ? args.key->shape[0] : 0,
      .pages = args.key_pages.shape[0],
      .page_size = args.key_pages.shape[1]};
}

void add_checked_rotary(const Args& args, SequenceArrays& arrays) {
  if (!args.rotary_cos && !args.rotary_sin) return;
  if (!args.rotary_cos || !args.rotary_sin) {
    refuse("attention: only one of rotary_cos and rotary_sin is given. Pass both.");
  }
  if (!args.key) {
    refuse("attention: rotary_cos and rotary_sin are given without k and v. As in flash-attn, ",
           "they apply only to a call that appends: rotate q yourself.");
  }
  const auto shape = args.rotary_cos->shape;
  if (const Index pairs = args.query.shape[2] / 2; shape[1] > pairs) {
    refuse("attention: rotary_cos has shape ", to_text(shape), ", but must be [positions, at most ",
           pairs, "].");
  }
  arrays.rotary_cos = checked_matrix("rotary_cos", args.rotary_cos, shape);
  arrays.rotary_sin = checked_matrix("rotary_sin", args.rotary_sin, shape);
  arrays.rotary_interleaved = args.rotary_interleaved;
  arrays.lengths.rotary_rows = shape[0];
  arrays.lengths.queries_advance = args.window || args.ahead || args.chunk;
}

SequenceArrays checked_arrays(const Args& args) {
  const std::array by_kv_head{args.batch, args.key_pages.shape[2]};
  SequenceArrays arrays{.lengths = checked_lengths(args),
                        .key_pages = args.key_pages,
                        .value_pages = args.value_pages,
                        .q_descale = checked_matrix("q_descale", args.q_descale, by_kv_head),
                        .k_descale = checked_matrix("k_descale", args.k_descale, by_kv_head),
                        .v_descale = checked_matrix("v_descale", args.v_descale, by_kv_head),
                        .alibi_slopes = checked_matrix("alibi_slopes", args.alibi_slopes,
                                                       {args.batch, args.query.shape[1]})};
  add_checked_rotary(args, arrays);
  if (args.window && args.ahead) arrays.reach = *args.window + *args.ahead;
  return arrays;
}

void attend(const Backend& backend, Device device, const Args& args, const Launch& launch) {
  const StandardFloatMode mode;
  if (args.key.has_value() != args.value.has_value()) {
    refuse("attention: only one of k and v is given. Pass both to append, or neither.");
  }
  const CallerKeys keys{args.key_pages, args.value_pages, args.value_query};
  const CheckedLayer layer =
      checked_layer(keys, {args.window, 0, args.chunk, args.ahead}, Elements::floats_or_fp8);
  Batch batch = checked_caller_call(
      {args.query, args.out, args.lse, args.scale, args.softcap, args.sinks, device}, layer, keys);
  if (args.key && args.value) {
    check_targets(args.key_pages, args.value_pages);
    check_new_tokens(*args.key, *args.value, args.key->shape[0], args.key_pages, args.value_pages);
    check_store_apart(batch, args.key_pages, args.value_pages);
    batch.key = *args.key;
    batch.value = *args.value;
  }
  const SequenceArrays arrays = checked_arrays(args);
  batch.arrays = &arrays;
  backend.attend(batch, launch);
}

}  // namespace

void detail::flash_attention_on_host(const Args& args, const std::function<void()>& poll) {
  const Threads threads;
  attend(host_backend(), Device::cpu, args, {.threads = &threads, .poll = &poll});
}

void cuda::check() {
  for (const Device device : kGpus) {
    const Finding finding = backend_of(device).take_finding();
    if (finding.flaw == Flaw::none) continue;
    refuse("An earlier call was refused on the device, and wrote nothing: ", words_for(finding));
  }
}

void cuda::attention(const AttentionArgs& args) {
  check();
  attend(gpu_backend_of(args.device), args.device, args,
         {.stream = args.stream, .workspace = &args.workspace});
}

void cuda::store(const StoreArgs& args) {
  const StandardFloatMode mode;
  check();
  const Index count = args.key.shape[0];
  check_targets(args.key_pages, args.value_pages);
  check_new_tokens(args.key, args.value, count, args.key_pages, args.value_pages);
  const auto key_scale =
      static_cast<float>(checked_number("store: key_scale", args.key_scale, kSmallestScale));
  const auto value_scale =
      static_cast<float>(checked_number("store: value_scale", args.value_scale, kSmallestScale));
  const SlotTokens tokens{args.key,
                          args.value,
                          checked_integers("slots", args.slots, count),
                          {&key_scale},
                          {&value_scale}};
  gpu_backend_of(args.device)
      .store({args.key_pages, args.value_pages, {&tokens, 1}, true},
             {.stream = args.stream, .workspace = &args.workspace});
}

}  // namespace sinkwell
