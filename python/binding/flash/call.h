#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "torch_tensor.h"

namespace sinkwell::python::flash {

/// The fields of `sinkwell.flash_attn._call.Call`, in its order.
enum class Field : std::uint8_t {
  function,
  names,
  q,
  k_cache,
  v_cache,
  k,
  v,
  qv,
  out,
  cu_seqlens_q,
  cu_seqlens_k,
  cu_seqlens_k_new,
  seqused_q,
  cache_seqlens,
  cache_batch_idx,
  cache_leftpad,
  page_table,
  rotary_cos,
  rotary_sin,
  rotary_seqlens,
  q_descale,
  k_descale,
  v_descale,
  alibi_slopes,
  sinks,
  window_size,
  softmax_scale,
  softcap,
  attention_chunk,
  causal,
  rotary_interleaved,
  spare_rows,
  return_lse,
};

const char* name_of(Field field);

/// A `Call`, with its tensors held.
class Call {
 public:
  /// Whether it holds only Python's own numbers, and tensors of no subclass.
  /// Any other call is brought to that form by PyTorch's operator.
  static bool is_plain(const nb::tuple& fields);

  /// Refuses a tensor that cannot be read, or is on another device than q.
  explicit Call(nb::tuple fields);

  [[nodiscard]] bool requires_grad() const;

  [[nodiscard]] nb::handle operator[](Field field) const {
    return NB_TUPLE_GET_ITEM(fields_.ptr(), static_cast<Py_ssize_t>(field));
  }
  [[nodiscard]] bool has(Field field) const { return !(*this)[field].is_none(); }
  [[nodiscard]] bool flag(Field field) const { return (*this)[field].is(Py_True); }

  /// Null if it is not given, or is a number.
  [[nodiscard]] const TorchTensor* tensor(Field field) const {
    const auto& held = tensors_[static_cast<std::size_t>(field)];
    return held ? &*held : nullptr;
  }
  [[nodiscard]] const TorchTensor& q() const { return *tensor(Field::q); }
  [[nodiscard]] const TorchTensor& keys() const { return *tensor(Field::k_cache); }
  [[nodiscard]] const TorchTensor& values() const { return *tensor(Field::v_cache); }

 private:
  nb::tuple fields_;
  std::array<std::optional<TorchTensor>, static_cast<std::size_t>(Field::window_size) + 1> tensors_;
};

}  // namespace sinkwell::python::flash
