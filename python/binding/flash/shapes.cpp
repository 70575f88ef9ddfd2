#include "flash/shapes.h"

#include <algorithm>
#include <initializer_list>

#include "arguments.h"

namespace sinkwell::python::flash {
namespace {

constexpr std::int64_t kMostSequences = std::int64_t{1} << 20;

/// With `dim` for its last axis, and any `heads` for the one before.
Strided shape_like(Strided model, std::int64_t dim, std::optional<std::int64_t> heads = {}) {
  model.shape[model.rank - 1] = dim;
  if (heads) model.shape[model.rank - 2] = *heads;
  return model;
}

void check_shape(const TorchTensor& tensor, const Strided& wanted, const char* model) {
  if (tensor.rank == wanted.rank && tensor.shape == wanted.shape) return;
  nb::list shape;
  for (std::size_t axis = 0; axis < wanted.rank; ++axis) shape.append(wanted.shape[axis]);
  refuse("{} has shape {}, but must have {} to match {}.", tensor.name(), tensor.listed_shape(),
         shape, model);
}

void check_axes(const Call& call, const TorchTensor& tensor, Field offsets) {
  if (tensor.rank == (call.has(offsets) ? 3U : 4U)) return;
  refuse(call.has(offsets) ? "{0} has shape {1}, but with {2} must be [tokens, heads, dim]."
                           : "{0} has shape {1}, but must be [batch, tokens, heads, dim].",
         tensor.name(), tensor.listed_shape(), name_of(offsets));
}

/// `reason` may name the dtype of q in braces.
void check_dtype(const Call& call, const TorchTensor& tensor, std::initializer_list<DType> dtypes,
                 const char* reason) {
  if (std::ranges::any_of(dtypes, [&](DType dtype) { return tensor.is(dtype); })) return;
  nb::dict names;  // in order, and each once
  for (const DType dtype : dtypes) names[nb::str(Torch::get().dtype(dtype))] = nb::none();
  refuse("{} is {}, but must be {}{}.", tensor.name(), tensor.torch_dtype(),
         nb::str(" or ").attr("join")(names), nb::str(reason).format(call.q().torch_dtype()));
}

void check_query_and_cache(const Call& call) {
  const TorchTensor& q = call.q();
  const TorchTensor& keys = call.keys();
  const TorchTensor& values = call.values();
  check_axes(call, q, Field::cu_seqlens_q);
  if (!call.has(Field::page_table)) {
    check_axes(call, keys, Field::cu_seqlens_k);
  } else if (keys.rank != 4 || keys.shape[1] == 0) {
    refuse("k_cache has shape {}, but with page_table must be [pages, page_size, kv_heads, dim].",
           keys.listed_shape());
  }
  const bool has_dim = values.rank > 0 && values.rank == values.axes();
  check_shape(values, shape_like(keys, (has_dim ? values : keys).from_end(-1)), "k_cache");
  check_shape(q, shape_like(q, keys.from_end(-1)), "k_cache");
  if (const std::int64_t kv_heads = keys.from_end(-2);
      kv_heads == 0 || q.from_end(-2) % kv_heads != 0) {
    refuse("q has {} heads, which is no multiple of the {} of k_cache.", q.from_end(-2), kv_heads);
  }
  using enum DType;
  check_dtype(call, q, {f32, f16, bf16, fp8_e4m3, fp8_e5m2}, "");
  check_dtype(call, keys, {q.own_dtype(), fp8_e4m3, fp8_e5m2}, ", since q is {}");
  check_dtype(call, values, {keys.own_dtype()}, ", like k_cache");
}

void check_options(const Call& call) {
  const TorchTensor& q = call.q();
  if (const TorchTensor* qv = call.tensor(Field::qv)) {
    check_shape(*qv, shape_like(q, call.values().from_end(-1)), "q and v_cache");
    check_dtype(call, *qv, {q.own_dtype()}, ", like q");
  }
  if (const TorchTensor* out = call.tensor(Field::out)) {
    check_shape(*out, output_shape(call), "q and v_cache");
    check_dtype(call, *out, {output_dtype(call)}, ", since q is {}");
  }
  if (const TorchTensor* sinks = call.tensor(Field::sinks)) {
    check_shape(*sinks, {.rank = 1, .shape = {q.from_end(-2)}}, "the heads of q");
  }
}

void check_new_tokens(const Call& call, std::int64_t sequences) {
  const TorchTensor* key = call.tensor(Field::k);
  const TorchTensor* value = call.tensor(Field::v);
  if (key == nullptr && value == nullptr) return;
  if (key == nullptr || value == nullptr) {
    refuse("only one of k and v is given. Pass both to append, or neither.");
  }
  const std::int64_t kv_heads = call.keys().from_end(-2);
  check_axes(call, *key, Field::cu_seqlens_k_new);
  check_shape(*key, shape_like(*key, call.keys().from_end(-1), kv_heads), "k_cache");
  check_shape(*value, shape_like(*key, call.values().from_end(-1), kv_heads), "k and v_cache");
  check_dtype(call, *key, {call.keys().own_dtype(), call.q().own_dtype()}, ", like k_cache or q");
  check_dtype(call, *value, {key->own_dtype()}, ", like k");
  if (key->rank == 4 && key->shape[0] != sequences) {
    refuse("k has {} sequences, but q has {}.", key->shape[0], sequences);
  }
}

void check_spare_rows(const Call& call, std::int64_t sequences) {
  if (call.flag(Field::spare_rows) || call.has(Field::cache_batch_idx)) return;
  const TorchTensor* table = call.tensor(Field::page_table);
  if (table == nullptr && call.has(Field::cu_seqlens_k)) return;
  const TorchTensor& rows = table == nullptr ? call.keys() : *table;
  if (rows.shape[0] > sequences) {
    refuse("{} has {} rows, but q has {} sequences.", rows.name(), rows.shape[0], sequences);
  }
}

}  // namespace

std::int64_t check_shapes(const Call& call) {
  check_query_and_cache(call);
  const TorchTensor* offsets = call.tensor(Field::cu_seqlens_q);
  const std::int64_t sequences = offsets == nullptr ? call.q().shape[0] : offsets->size() - 1;
  if (sequences < 0) refuse("cu_seqlens_q is empty, but needs one more offset than sequences.");
  if (sequences > kMostSequences) {
    refuse("q has {} sequences, but may have at most {}.", sequences, kMostSequences);
  }
  check_options(call);
  check_new_tokens(call, sequences);
  check_spare_rows(call, sequences);
  return sequences;
}

Strided output_shape(const Call& call) {
  const Strided shape = shape_like(call.q(), call.values().from_end(-1));
  const TorchTensor* out = call.tensor(Field::out);
  if (out == nullptr || out->rank != 3 || shape.rank != 4) return shape;
  const auto [batch, tokens, heads, dim] = shape.shape;
  return {.rank = 3, .shape = {batch * tokens, heads, dim}};
}

DType output_dtype(const Call& call) {
  return call.q().is_fp8() ? DType::bf16 : call.q().own_dtype();
}

}  // namespace sinkwell::python::flash
