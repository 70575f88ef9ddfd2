#include "dlpack.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <functional>
#include <iterator>
#include <numeric>

#include "torch.h"

namespace sinkwell::python {
namespace {

using nb::dlpack::dltensor;

/// The start of DLPack's table of C functions, in version 1.
struct Exchange {
  std::uint32_t major;
  std::uint32_t minor;
  const void* older;
  std::array<const void*, 3> unused;
  int (*describe)(void* tensor, dltensor* out);
};

/// DLManagedTensorVersioned, in version 1.
struct Versioned {
  std::array<std::uint32_t, 2> version;
  std::array<const void*, 2> unused;
  std::uint64_t flags;
  dltensor tensor;
};

constexpr std::uint8_t kIntegerCode = 0;
/// In the order of DType.
constexpr auto kDtypes = std::to_array<nb::dlpack::dtype>(
    {{2, 32, 1}, {2, 16, 1}, {4, 16, 1}, {10, 8, 1}, {12, 8, 1}, {6, 8, 1}});

Described described(const dltensor& packed) {
  Described result;
  if (packed.data != nullptr)
    result.data = static_cast<std::byte*>(packed.data) + packed.byte_offset;
  result.rank = static_cast<std::size_t>(packed.ndim);
  std::copy_n(packed.shape, result.axes(), result.shape.begin());
  if (packed.strides != nullptr) {
    std::copy_n(packed.strides, result.axes(), result.strides.begin());
  } else {
    std::exclusive_scan(std::make_reverse_iterator(result.shape.begin() + result.axes()),
                        result.shape.rend(),
                        std::make_reverse_iterator(result.strides.begin() + result.axes()),
                        std::int64_t{1}, std::multiplies());
  }
  if (const auto* own = std::ranges::find(kDtypes, packed.dtype); own != kDtypes.end()) {
    result.dtype = static_cast<DType>(own - kDtypes.begin());
  }
  result.bits = packed.dtype.bits;
  result.is_integer = packed.dtype.code == kIntegerCode && result.bits >= 32;
  result.is_on_host = packed.device.device_type == nb::device::cpu::value;
  return result;
}

/// For releases of PyTorch without the table. The oldest have no DLPack for fp8 either.
Described from_capsule(nb::handle tensor) {
  const Torch& torch = Torch::get();
  std::optional<DType> fp8;
  const nb::object dtype = tensor.attr("dtype");
  for (const DType each : {DType::fp8_e4m3, DType::fp8_e5m2}) {
    if (dtype.is(torch.dtype(each))) fp8 = each;
  }
  const nb::object capsule =
      torch.to_dlpack(fp8 ? tensor.attr("view")(torch.uint8) : nb::borrow(tensor));
  const void* packed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
  if (packed == nullptr) throw nb::python_error();
  Described result = described(*static_cast<const dltensor*>(packed));
  if (fp8 && result.bits == 8) result.dtype = fp8;
  return result;
}

}  // namespace

Described describe_capsule(nb::handle capsule) {
  const void* packed = PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned");
  if (packed == nullptr) throw nb::python_error();
  return described(static_cast<const Versioned*>(packed)->tensor);
}

// The table takes a tenth of the time of a capsule.
Described describe(nb::handle tensor) {
  const auto* exchange = static_cast<const Exchange*>(Torch::get().dlpack_exchange);
  if (exchange == nullptr || exchange->major != 1 || exchange->describe == nullptr) {
    return from_capsule(tensor);
  }
  dltensor packed;
  if (exchange->describe(tensor.ptr(), &packed) != 0) throw nb::python_error();
  return described(packed);
}

}  // namespace sinkwell::python
