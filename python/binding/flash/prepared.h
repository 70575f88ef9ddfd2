#pragma once

#include <cstdint>
#include <forward_list>
#include <optional>

#include "flash/call.h"
#include "sinkwell/cuda.h"

namespace sinkwell::python::flash {

/// A call as the library takes it, with the results and the copies that it points into.
class PreparedCall {
 public:
  /// `stream` is None on the CPU.
  PreparedCall(const Call& call, nb::handle stream);
  PreparedCall(const PreparedCall&) = delete;
  PreparedCall& operator=(const PreparedCall&) = delete;
  PreparedCall(PreparedCall&&) = delete;
  PreparedCall& operator=(PreparedCall&&) = delete;
  ~PreparedCall() = default;

  [[nodiscard]] const cuda::AttentionArgs& args() const { return args_; }

  /// The output, and the lse as [tokens, heads] or None. Call it once the library has run.
  [[nodiscard]] nb::tuple results() const;

 private:
  void read_tensors();
  void read_sequences();
  void read_rule();
  void make_results();

  const TorchTensor& keep(TorchTensor tensor);
  TorchTensor widened(const TorchTensor& tensor);
  TorchTensor as_floats(const TorchTensor& tensor);
  /// [tokens, heads, dim]: a view if the strides allow one, and otherwise a copy.
  Tensor rows_of(const TorchTensor& tensor);
  Tensor rows_of_out(const TorchTensor& out);
  /// The field's tensor on q's device. A number becomes one with no axes.
  const TorchTensor* beside_query(Field field);
  std::optional<cuda::Integers<1>> counts(Field field, std::int64_t count);
  std::optional<cuda::Matrix> factors(Field field, std::int64_t heads);
  std::optional<cuda::Matrix> table(Field field);

  const Call& call_;
  bool on_gpu_;
  cuda::AttentionArgs args_;
  std::forward_list<TorchTensor> kept_;
  /// What a number on the CPU is read from.
  std::forward_list<std::int64_t> integers_;
  std::forward_list<float> floats_;
  nb::object workspace_;
  nb::handle out_;
  /// Written in place of an `out` whose axes cannot be joined.
  nb::handle out_copy_;
  nb::handle lse_ = nb::none();
};

}  // namespace sinkwell::python::flash
