#include "flash/prepared.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "arguments.h"
#include "flash/shapes.h"
#include "sinkwell/layer.h"

namespace sinkwell::python::flash {
namespace {

using namespace nb::literals;

/// [tokens, heads, dim], unless the batch and token axes cannot be joined.
std::optional<Tensor> joined(const TorchTensor& tensor) {
  if (tensor.rank == 3) return tensor.values<3>();
  const auto [batch, tokens, heads, dim] = tensor.shape;
  const auto [by_sequence, by_token, by_head, by_channel] = tensor.strides;
  if (batch > 1 && tokens > 1 && by_sequence != tokens * by_token) return std::nullopt;
  return Tensor{tensor.data,
                tensor.own_dtype(),
                {batch * tokens, heads, dim},
                {tokens == 1 ? by_sequence : by_token, by_head, by_channel}};
}

/// One page for all, if they are [tokens, kv_heads, dim].
borrowed::Pages pages_of(const TorchTensor& tensor) {
  if (tensor.rank == 4) return tensor.values<4>();
  const auto [data, dtype, shape, strides] = tensor.values<3>();
  return {data, dtype, {1, shape[0], shape[1], shape[2]}, {0, strides[0], strides[1], strides[2]}};
}

/// Its first address, and the one after its last.
std::pair<std::uintptr_t, std::uintptr_t> extent_of(const TorchTensor& tensor) {
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < tensor.rank; ++axis) {
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  const auto first = reinterpret_cast<std::uintptr_t>(tensor.data);
  return {first, first + (last + 1) * tensor.bits / 8};
}

/// (left, right), of which a negative one sets no limit.
std::array<std::int64_t, 2> window_of(const Call& call) {
  if (!call.has(Field::window_size)) return {-1, -1};
  auto sides = nb::borrow(call[Field::window_size]);
  if (const TorchTensor* tensor = call.tensor(Field::window_size)) {
    if (tensor->rank != 1 || tensor->shape[0] != 2 || !tensor->is_integer) {
      refuse_object("window_size", sides, "two integers, (left, right)");
    }
    sides = sides.attr("tolist")();
  }
  return {unless_none(to_integer, "window_size", sides[0]).value_or(-1),
          unless_none(to_integer, "window_size", sides[1]).value_or(-1)};
}

nb::tuple tuple_of(const Strided& model) {
  const auto [a, b, c, d] = model.shape;
  return model.rank == 3 ? nb::make_tuple(a, b, c) : nb::make_tuple(a, b, c, d);
}

}  // namespace

PreparedCall::PreparedCall(const Call& call, nb::handle stream)
    : call_(call), on_gpu_(!stream.is_none()) {
  args_.batch = check_shapes(call);
  if (on_gpu_) {
    const GpuStream own = to_stream(stream);
    args_.device = own.device;
    args_.stream = own.address;
    args_.workspace = workspace_beside(call.q(), workspace_);
  }
  read_rule();
  read_sequences();
  read_tensors();
  make_results();
}

void PreparedCall::read_rule() {
  auto [left, right] = window_of(call_);
  if (call_.flag(Field::causal)) right = 0;
  if (left >= 0) args_.window = std::min(left, kMaxLength - 1) + 1;
  args_.ahead = right >= 0 ? std::optional(std::min(right, kMaxLength)) : std::nullopt;
  const auto chunk = unless_none(to_integer, "attention_chunk", call_[Field::attention_chunk]);
  if (chunk > 0) args_.chunk = chunk;
  const auto softcap = unless_none(to_number, "softcap", call_[Field::softcap]);
  if (softcap && (*softcap > 0 || std::isnan(*softcap))) args_.softcap = softcap;
  args_.scale = unless_none(to_number, "softmax_scale", call_[Field::softmax_scale]);
}

void PreparedCall::read_sequences() {
  const std::int64_t batch = args_.batch;
  args_.cu_seqlens_q = counts(Field::cu_seqlens_q, batch + 1);
  args_.cu_seqlens_k = counts(Field::cu_seqlens_k, batch + 1);
  args_.cu_seqlens_k_new = counts(Field::cu_seqlens_k_new, batch + 1);
  args_.seqused_q = counts(Field::seqused_q, batch);
  args_.cache_seqlens = counts(Field::cache_seqlens, batch);
  args_.cache_batch_idx = counts(Field::cache_batch_idx, batch);
  args_.cache_leftpad = counts(Field::cache_leftpad, batch);
  if (call_.has(Field::rotary_cos)) args_.rotary_seqlens = counts(Field::rotary_seqlens, batch);
  if (const TorchTensor* pages = call_.tensor(Field::page_table)) {
    args_.page_table = pages->integers<2>();
  }
  const std::int64_t kv_heads = call_.keys().from_end(-2);
  args_.q_descale = factors(Field::q_descale, kv_heads);
  args_.k_descale = factors(Field::k_descale, kv_heads);
  args_.v_descale = factors(Field::v_descale, kv_heads);
  args_.alibi_slopes = factors(Field::alibi_slopes, call_.q().from_end(-2));
}

void PreparedCall::read_tensors() {
  args_.query = rows_of(widened(call_.q()));
  args_.key_pages = pages_of(call_.keys());
  args_.value_pages = pages_of(call_.values());
  if (const TorchTensor* key = call_.tensor(Field::k)) args_.key = rows_of(*key);
  if (const TorchTensor* value = call_.tensor(Field::v)) args_.value = rows_of(*value);
  if (const TorchTensor* qv = call_.tensor(Field::qv)) args_.value_query = rows_of(widened(*qv));
  args_.rotary_cos = table(Field::rotary_cos);
  args_.rotary_sin = table(Field::rotary_sin);
  args_.rotary_interleaved = call_.flag(Field::rotary_interleaved);
  if (const TorchTensor* given = call_.tensor(Field::sinks)) {
    TorchTensor sinks = as_floats(*given);
    if (!sinks.is_dense()) sinks = keep(sinks.after("contiguous"));
    args_.sinks = std::span(static_cast<const float*>(sinks.data), sinks.size());
  }
}

// Rows of no sequence are 0, with an lse of -inf, and only the back end knows which they are.
void PreparedCall::make_results() {
  const Torch& torch = Torch::get();
  const TorchTensor& q = call_.q();
  if (const TorchTensor* out = call_.tensor(Field::out)) {
    out_ = out->object();
    args_.out = rows_of_out(*out);
  } else {
    const Strided shape = output_shape(call_);
    // Reading a shape and a dtype takes PyTorch as long as allocating.
    const bool like_q = q.is_dense() && !q.is_fp8() && q.shape == shape.shape;
    const TorchTensor& made =
        keep({"out", like_q ? torch.empty_like(q.object())
                            : q.object().attr("new_empty")(
                                  tuple_of(shape), "dtype"_a = torch.dtype(output_dtype(call_)))});
    if (args_.cu_seqlens_q || args_.seqused_q) made.object().attr("zero_")();
    out_ = made.object();
    args_.out = rows_of(made);
  }
  if (call_.flag(Field::return_lse)) {
    const auto shape = nb::make_tuple(args_.query.shape[0], args_.query.shape[1]);
    const TorchTensor& lse =
        keep({"lse",
              q.object().attr("new_full")(shape, -HUGE_VAL, "dtype"_a = torch.dtype(DType::f32))});
    lse_ = lse.object();
    args_.lse = std::span(static_cast<float*>(lse.data), lse.size());
  }
}

nb::tuple PreparedCall::results() const {
  if (out_copy_.is_valid()) out_.attr("copy_")(out_copy_.attr("view")(out_.attr("shape")));
  return nb::make_tuple(out_, lse_);
}

const TorchTensor& PreparedCall::keep(TorchTensor tensor) {
  return kept_.emplace_front(std::move(tensor));
}

TorchTensor PreparedCall::widened(const TorchTensor& tensor) {
  return tensor.is_fp8() ? keep(tensor.after("bfloat16")) : tensor;
}

TorchTensor PreparedCall::as_floats(const TorchTensor& tensor) {
  if (tensor.is(DType::f32)) return tensor;
  if (tensor.is(DType::boolean) || tensor.object().attr("is_complex")().is(Py_True)) {
    refuse("{} is {}, but must be float32.", tensor.name(), tensor.torch_dtype());
  }
  return keep(tensor.after("float"));
}

Tensor PreparedCall::rows_of(const TorchTensor& tensor) {
  const std::optional<Tensor> rows = joined(tensor);
  return rows ? *rows : keep(tensor.after("flatten", 0, 1)).values<3>();
}

Tensor PreparedCall::rows_of_out(const TorchTensor& out) {
  for (std::size_t axis = 0; axis < out.rank; ++axis) {
    if (out.size() > 0 && out.shape[axis] > 1 && out.strides[axis] == 0) {
      refuse("out is an expanded view, whose rows share memory. Pass out.clone().");
    }
  }
  if (const std::optional<Tensor> rows = joined(out)) return *rows;
  // The library cannot see where `out` lies.
  const auto [start, end] = extent_of(out);
  for (const TorchTensor* cache : {&call_.keys(), &call_.values()}) {
    const auto [cache_start, cache_end] = extent_of(*cache);
    if (cache->size() > 0 && out.size() > 0 && start < cache_end && cache_start < end) {
      refuse("out overlaps {}. Give it memory of its own.", cache->name());
    }
  }
  const TorchTensor& copy = keep(out.after("flatten", 0, 1));
  out_copy_ = copy.object();
  return copy.values<3>();
}

// Filling, unlike copying, can be captured in a graph.
const TorchTensor* PreparedCall::beside_query(Field field) {
  const TorchTensor* tensor = call_.tensor(field);
  const TorchTensor& q = call_.q();
  if (tensor != nullptr && tensor->is_on_host == q.is_on_host) return tensor;
  if (tensor == nullptr && !on_gpu_) return nullptr;
  const nb::object number =
      tensor == nullptr ? nb::borrow(call_[field]) : tensor->object().attr("item")();
  const nb::handle dtype =
      PyLong_Check(number.ptr()) ? nb::handle(Torch::get().int64) : Torch::get().dtype(DType::f32);
  return &keep(
      {name_of(field), q.object().attr("new_full")(nb::tuple(), number, "dtype"_a = dtype)});
}

// A tensor with no axes stands for all sequences, as a number does.
std::optional<cuda::Integers<1>> PreparedCall::counts(Field field, std::int64_t count) {
  if (!call_.has(field)) return std::nullopt;
  const TorchTensor* tensor = beside_query(field);
  if (tensor == nullptr) {
    return {
        {&integers_.emplace_front(to_integer(name_of(field), call_[field])), true, {count}, {0}}};
  }
  if (!tensor->is_integer || tensor->rank > 1 || (tensor->rank == 1 && tensor->size() != count)) {
    refuse("{} is {} of shape {}, but must be int32 or int64 of shape [{}].", tensor->name(),
           tensor->torch_dtype(), tensor->listed_shape(), count);
  }
  return {{tensor->data, tensor->bits == 64, {count}, {tensor->strides[0]}}};
}

// [batch, heads], from that shape, from [heads] or from one number.
std::optional<cuda::Matrix> PreparedCall::factors(Field field, std::int64_t heads) {
  if (!call_.has(field)) return std::nullopt;
  const std::array shape{args_.batch, heads};
  const TorchTensor* given = beside_query(field);
  if (given == nullptr) {
    const auto number = static_cast<float>(to_number(name_of(field), call_[field]));
    return {{&floats_.emplace_front(number), DType::f32, shape}};
  }
  if (given->rank > 0 && !given->is(DType::f32) &&
      given->object().attr("is_floating_point")().is(Py_False)) {
    refuse("{} is {}, but must be float32.", given->name(), given->torch_dtype());
  }
  const bool is_one = given->size() == 1 && given->rank == given->axes();
  const bool by_sequence = given->rank == 2 && given->shape[0] == args_.batch;
  const bool for_all = given->rank == 1 || (given->rank == 2 && given->shape[0] == 1);
  if (!is_one && !((by_sequence || for_all) && given->from_end(-1) == heads)) {
    refuse("{0} has shape {1}, but must have [{2}, {3}] or [{3}].", given->name(),
           given->listed_shape(), args_.batch, heads);
  }
  const TorchTensor tensor = as_floats(*given);
  if (is_one) return {{tensor.data, DType::f32, shape}};
  return {{tensor.data,
           DType::f32,
           shape,
           {for_all ? 0 : tensor.strides[0], tensor.strides[tensor.rank - 1]}}};
}

std::optional<cuda::Matrix> PreparedCall::table(Field field) {
  const TorchTensor* tensor = call_.tensor(field);
  if (tensor == nullptr) return std::nullopt;
  return widened(*tensor).values<2>();
}

}  // namespace sinkwell::python::flash
