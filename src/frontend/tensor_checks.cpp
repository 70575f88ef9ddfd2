#include "frontend/tensor_checks.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "core/elements.h"
#include "core/refusal.h"

namespace sinkwell {
namespace {

/// Offsets stay below this, so that the sum or difference of a few cannot overflow.
constexpr Index kLargestOffset = Index{1} << 60;

bool is_empty(const AnyTensor& tensor) { return std::ranges::count(tensor.shape, 0) > 0; }

Index byte_stride(const AnyTensor& tensor, std::size_t axis) {
  return tensor.strides[axis] * element_bytes(tensor.dtype);
}

bool is_within_reach(const AnyTensor& tensor) {
  double reach = 0;
  double elements = 1;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const auto size = static_cast<double>(tensor.shape[axis]);
    reach += std::abs(static_cast<double>(tensor.strides[axis])) * size;
    elements *= size;
  }
  return std::max(reach, elements) * static_cast<double>(element_bytes(DType::q8_0)) <
         static_cast<double>(kLargestOffset);
}

/// The byte offsets from `data` that a tensor touches, leaving out each axis whose stride is a
/// multiple of `period`.
Range extent(const AnyTensor& tensor, std::optional<Index> period = std::nullopt) {
  Range bytes{0, element_bytes(tensor.dtype)};
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const Index stride = byte_stride(tensor, axis);
    if (period && stride % *period == 0) continue;
    (stride < 0 ? bytes.begin : bytes.end) += stride * (tensor.shape[axis] - 1);
  }
  return bytes;
}

/// False for tensors that lie apart, and for different columns of one buffer.
bool may_overlap(const AnyTensor& a, const AnyTensor& b) {
  if (is_empty(a) || is_empty(b)) return false;
  const auto apart = static_cast<Index>(reinterpret_cast<std::uintptr_t>(a.data) -
                                        reinterpret_cast<std::uintptr_t>(b.data));
  if (intersect(extent(a).shifted(apart), extent(b)).empty()) return false;
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    const Index period = std::abs(byte_stride(a, axis));
    if (period == 0) continue;
    const Range in_a = extent(a, period).shifted(apart);
    const Range in_b = extent(b, period);
    const Index gap = ((in_a.begin - in_b.begin) % period + period) % period;
    if (gap >= in_b.size() && period - gap >= in_a.size()) return false;
  }
  return true;
}

void check_elements(std::string_view name, DType dtype, Elements elements) {
  const bool fp8 = dtype == DType::fp8_e4m3 || dtype == DType::fp8_e5m2;
  if (dtype <= DType::bf16) return;
  if (elements == Elements::floats) refuse(name, " must be f32, f16 or bf16.");
  if (elements == Elements::floats_or_fp8 && !fp8) refuse(name, " must be f32, f16, bf16 or fp8.");
  if (elements == Elements::floats_fp8_or_blocks && !fp8 && !is_block(dtype)) {
    refuse(name, " must be f32, f16, bf16, fp8, q8_0 or q4_0.");
  }
  if (elements == Elements::floats_or_booleans && dtype != DType::boolean) {
    refuse(name, " must be boolean, f32, f16 or bf16.");
  }
}

}  // namespace

void check_readable(std::string_view name, const AnyTensor& tensor, Elements elements) {
  check_elements(name, tensor.dtype, elements);
  if (std::ranges::min(tensor.shape) < 0) {
    refuse(name, " has shape ", to_text(tensor.shape), ", but no size can be negative.");
  }
  if (is_empty(tensor)) return;
  if (tensor.data == nullptr) refuse(name, " has no data. Point it at memory.");
  if (!is_within_reach(tensor)) {
    refuse(name, " has shape ", to_text(tensor.shape), " and strides ", to_text(tensor.strides),
           ", which reach beyond 64-bit offsets.");
  }
}

void check_tensor(std::string_view name, const ConstTensor& tensor,
                  const std::array<Index, 3>& expected, std::string_view axes, Elements elements) {
  if (tensor.shape != expected) {
    refuse(name, " has shape ", to_text(tensor.shape), ", but this call needs ", to_text(expected),
           ": ", axes, ".");
  }
  check_readable(name, tensor, elements);
}

// Each axis must step over all that the finer ones cover, as in any slice or transposition.
void check_writable(std::string_view name, const AnyTensor& tensor) {
  if (is_empty(tensor)) return;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const Index stride = std::abs(tensor.strides[axis]);
    Index covered = 0;
    for (std::size_t other = 0; other < tensor.shape.size(); ++other) {
      const Index finer = std::abs(tensor.strides[other]);
      if (other != axis && finer <= stride) covered += finer * (tensor.shape[other] - 1);
    }
    if (tensor.shape[axis] > 1 && stride <= covered) {
      refuse(name, " has strides ", to_text(tensor.strides),
             ", so its elements overlap. Give it memory of its own.");
    }
  }
}

void check_apart(std::string_view name, const AnyTensor& written, std::string_view other_name,
                 const AnyTensor& other) {
  if (may_overlap(written, other)) {
    refuse(name, " overlaps ", other_name, ", or is woven into it. Give each memory of its own.");
  }
}

void check_apart_or_same(std::string_view name, const AnyTensor& written,
                         std::string_view other_name, const AnyTensor& other) {
  const bool same = written.data == other.data && written.dtype == other.dtype &&
                    std::ranges::equal(written.shape, other.shape) &&
                    std::ranges::equal(written.strides, other.strides);
  if (!same && may_overlap(written, other)) {
    refuse(name, " overlaps ", other_name, ", or is woven into it. Give it memory of its own, ",
           "or pass ", other_name, " itself.");
  }
}

}  // namespace sinkwell
