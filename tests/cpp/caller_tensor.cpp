#include "caller_tensor.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace sinkwell::test {
namespace {

struct Format {
  int exponent_bits;
  int fraction_bits;

  [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] unsigned sign() const { return 1U << (exponent_bits + fraction_bits); }
};

Format format_of(DType dtype) {
  constexpr std::array<Format, 5> kFormats{{{8, 23}, {5, 10}, {8, 7}, {4, 3}, {5, 2}}};
  return kFormats.at(static_cast<std::size_t>(dtype));
}

}  // namespace

double decode(DType dtype, unsigned bits) {
  const Format format = format_of(dtype);
  const unsigned size = bits & (format.sign() - 1);
  const auto exponent = static_cast<int>(size >> format.fraction_bits);
  const unsigned one = 1U << format.fraction_bits;
  double value = std::ldexp(size % one + (exponent > 0 ? one : 0),
                            std::max(exponent, 1) - format.bias() - format.fraction_bits);
  if (dtype != DType::fp8_e4m3 && exponent == 2 * format.bias() + 1) {
    value = size % one == 0 ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
  }
  if (size == format.sign() - 1) value = std::numeric_limits<double>::quiet_NaN();
  return (bits & format.sign()) != 0 ? -value : value;
}

unsigned encode(DType dtype, float value) {
  const Format format = format_of(dtype);
  if (std::isnan(value)) return format.sign() - 1;
  const int exponent = value == 0 ? 1 : std::max(1, std::ilogb(value) + format.bias());
  const double steps = std::ldexp(std::abs(value), format.fraction_bits + format.bias() - exponent);
  return (std::signbit(value) ? format.sign() : 0) +
         (static_cast<unsigned>(exponent - 1) << format.fraction_bits) +
         static_cast<unsigned>(steps);
}

CallerPages::CallerPages(DType dtype, std::array<Index, 4> shape, std::array<int, 4> order,
                         Index gap)
    : layout_{.dtype = dtype, .shape = shape}, size_(std::bit_width(format_of(dtype).sign()) / 8) {
  Index stride = 1;
  for (const int axis : order) {
    layout_.strides[axis] = stride;
    stride = stride * shape[axis] + gap;
  }
  bytes_.assign(stride * size_, std::byte{0xff});
}

borrowed::Pages CallerPages::view() {
  return {bytes_.data(), layout_.dtype, layout_.shape, layout_.strides};
}

Index CallerPages::offset(Index slot, Index index) const {
  const auto& [pages, page_size, heads, dim] = layout_.shape;
  const auto& strides = layout_.strides;
  return size_ * (slot / page_size * strides[0] + slot % page_size * strides[1] +
                  index / dim * strides[2] + index % dim * strides[3]);
}

unsigned CallerPages::get(Index slot, Index index) const {
  unsigned bits = 0;
  std::memcpy(&bits, &bytes_[offset(slot, index)], size_);
  return bits;
}

void CallerPages::set(Index slot, Index index, unsigned bits) {
  std::memcpy(&bytes_[offset(slot, index)], &bits, size_);
}

}  // namespace sinkwell::test
