#pragma once

#include <cstdint>

#include "dlpack.h"
#include "sinkwell/cuda.h"
#include "torch.h"

namespace sinkwell::python {

/// A PyTorch tensor on any device, held for the length of a call. No element is read.
class TorchTensor : public Described {
 public:
  /// `name` starts the messages. Refuses a tensor whose memory is not its value.
  TorchTensor(const char* name, nb::handle tensor);

  [[nodiscard]] const char* name() const { return name_; }
  [[nodiscard]] nb::handle object() const { return object_; }

  [[nodiscard]] bool is(DType own) const { return dtype == own; }
  [[nodiscard]] bool is_fp8() const { return is(DType::fp8_e4m3) || is(DType::fp8_e5m2); }
  /// Refuses one that the library lacks.
  [[nodiscard]] DType own_dtype() const {
    if (!dtype) refuse_dtype();
    return *dtype;
  }

  /// The size of an axis, where -1 is the last.
  [[nodiscard]] std::int64_t from_end(int axis) const { return shape[rank + axis]; }
  /// For messages.
  [[nodiscard]] nb::list listed_shape() const { return nb::list(object_.attr("shape")); }
  [[nodiscard]] nb::object torch_dtype() const { return object_.attr("dtype"); }

  /// Each refuses another rank or dtype.
  template <std::size_t Rank>
  [[nodiscard]] BasicTensor<void, Rank> values() const {
    if (rank != Rank) refuse_rank(Rank);
    return view<Rank>(own_dtype());
  }
  template <std::size_t Rank>
  [[nodiscard]] cuda::Integers<Rank> integers() const {
    if (rank != Rank || !is_integer) refuse_as_integers(Rank);
    const auto axes = view<Rank>(DType::f32);
    return {data, bits == 64, axes.shape, axes.strides};
  }

  /// What a method of the tensor's returns, under the same name.
  template <class... Arguments>
  [[nodiscard]] TorchTensor after(const char* method, Arguments... arguments) const {
    return {name_, object_.attr(method)(arguments...)};
  }

 private:
  [[noreturn]] void refuse_dtype() const;
  [[noreturn]] void refuse_rank(std::size_t wanted) const;
  [[noreturn]] void refuse_as_integers(std::size_t wanted) const;

  const char* name_;
  nb::object object_;
};

/// Device memory from PyTorch, which knows how to keep it for a graph that is captured. It is held
/// in `kept` for the call, after which PyTorch hands it out again only in the order of the stream.
cuda::Workspace workspace_beside(const TorchTensor& tensor, nb::object& kept);

}  // namespace sinkwell::python
