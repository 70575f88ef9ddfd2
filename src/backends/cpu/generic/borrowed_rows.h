#pragma once

#include "backends/cpu/generic/tensor_rows.h"

// The work on a caller's memory that goes row by row: storing, widening, and merging results.
namespace sinkwell::cpu::SINKWELL_ISA {

inline void store_token(const ConstTensor& source, Index token, Factors scales, const Pages& pages,
                        Index slot) {
  const Index offset =
      slot / pages.shape[1] * pages.strides[0] + slot % pages.shape[1] * pages.strides[1];
  RowBuffer row;
  for (Index head = 0; head < pages.shape[2]; ++head) {
    const auto from = row_of(source, token, head);
    const auto to = row_at(pages, offset + head * pages.strides[2]);
    const float scale = scales[head];
    if (from.dtype == to.dtype && scale == 1) {
      copy_elements(to.dtype, to.size, from.first, from.stride, to.first, to.stride);
      continue;
    }
    read_row(from, row.data());
    for (Index i = 0; i < to.size; i += kLanes) store(&row[i], load(&row[i]) / scale);
    write_row(row.data(), to);
  }
}

inline void store_in_slots(const SlotStore& args, const SlotTokens& source, Range tokens) {
  for (Index token = tokens.begin; token < tokens.end; ++token) {
    const Index slot = integer_at(source.slots, token);
    store_token(source.key, token, source.key_scales, args.key_pages, slot);
    store_token(source.value, token, source.value_scales, args.value_pages, slot);
  }
}

inline void widen_token(const ConstTensor& tensor, Index token, float* to) {
  RowBuffer row;
  for (Index head = 0; head < tensor.shape[1]; ++head) {
    read_row(row_of(tensor, token, head), row.data());
    to = std::copy_n(row.begin(), tensor.shape[2], to);
  }
}

/// Of the row at `index` of [tokens, heads], over all parts that saw anything.
inline double joint_lse(std::span<const Merge::Part> parts, Index index) {
  double largest = -std::numeric_limits<double>::infinity();
  for (const Merge::Part& part : parts) {
    if (!std::isinf(part.lse[index])) largest = std::max<double>(largest, part.lse[index]);
  }
  double sum = 0;
  for (const Merge::Part& part : parts) {
    if (!std::isinf(part.lse[index])) sum += std::exp(part.lse[index] - largest);
  }
  return largest + std::log(sum);
}

inline void merge_parts(const Merge& args, Index token) {
  const auto [tokens, heads, dim] = args.out.shape;
  RowBuffer row;
  RowBuffer sum;
  for (Index head = 0; head < heads; ++head) {
    const Index index = token * heads + head;
    const double lse = joint_lse(args.parts, index);
    std::fill_n(sum.begin(), round_up(dim, kLanes), 0.0F);
    for (const Merge::Part& part : args.parts) {
      if (std::isinf(part.lse[index])) continue;
      const Floats weight = splat(static_cast<float>(std::exp(part.lse[index] - lse)));
      read_row(row_of(part.out, token, head), row.data());
      for (Index i = 0; i < dim; i += kLanes) {
        store(&sum[i], madd(load(&row[i]), weight, load(&sum[i])));
      }
    }
    write_row(sum.data(), row_of(args.out, token, head));
    if (args.lse != nullptr) args.lse[index] = static_cast<float>(lse);
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
