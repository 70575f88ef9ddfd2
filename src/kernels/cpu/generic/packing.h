#pragma once

#include "kernels/cpu/generic/rope.h"
#include "kernels/cpu/generic/tensor_rows.h"

// Writes tokens into panels.
namespace sinkwell::cpu::SINKWELL_ISA {

template <Storage S>
struct Packing {
  using Element = std::conditional_t<S == Storage::f32, std::uint32_t, std::uint16_t>;
  using Elements = std::array<Element, kMaxHeadDim>;
  static constexpr Index kSize = sizeof(Element);
  static constexpr Index kGroup = rows_per_group(S);
  static constexpr Index kGroupBytes = kStrip * kGroup * kSize;

  static void narrow(const float* row, Index count, Elements& elements) {
    constexpr DType kHalf = S == Storage::f16 ? DType::f16 : DType::bf16;
    for (Index i = 0; i < count; i += kLanes) {
      store_as(S == Storage::f32 ? DType::f32 : kHalf, &elements[i], load(row + i));
    }
  }

  /// A key is a column of its panel.
  static void put_key(const float* row, const Panel& panel, std::byte* keys, Index slot) {
    const Index groups = panel.rows() / kGroup;
    Elements elements;
    narrow(row, panel.rows(), elements);
    std::byte* column = keys + panel.offset(0, slot);
    for (Index group = 0; group < groups; ++group) {
      std::memcpy(column + group * kGroupBytes, &elements[group * kGroup], kGroup * kSize);
    }
  }

  /// A value is a row of its panel.
  static void put_value(const float* row, const Panel& panel, std::byte* values, Index slot) {
    const Index strips = panel.strips();
    const Index strip_bytes = panel.strip_bytes();
    Elements elements;
    narrow(row, strips * kStrip, elements);
    std::byte* first = values + panel.offset(slot, 0);
    for (Index strip = 0; strip < strips; ++strip) {
      for (Index i = 0; i < kStrip; ++i) {
        store(first + strip * strip_bytes + i * kGroup * kSize, elements[strip * kStrip + i]);
      }
    }
  }

  /// Makes a value panel from the leading channels of the keys in `slots`: a transposition, of one
  /// strip of tokens by one strip of channels at a time.
  static void values_from_keys(const PageFormat& format, const std::byte* keys, Range slots,
                               std::byte* values) {
    const Index channels = std::min(format.keys.rows(), format.values.strips() * kStrip);
    for (Index slot = round_down(slots.begin, kStrip); slot < slots.end; slot += kStrip) {
      for (Index channel = 0; channel < channels; channel += kStrip) {
        const std::byte* from = keys + format.keys.offset(channel, slot);
        std::byte* to = values + format.values.offset(slot, channel);
        const Index groups = std::min(kStrip, channels - channel) / kGroup;
        for (Index group = 0; group < groups; ++group) {
          transpose_group(from + group * kGroupBytes, to + group * kGroup * kGroup * kSize);
        }
      }
    }
  }

 private:
  static SINKWELL_INLINE void transpose_group(const std::byte* from, std::byte* to) {
    SINKWELL_UNROLL
    for (Index i = 0; i < kStrip / kGroup; ++i) {
      auto square = load<std::array<Element, kGroup * kGroup>>(from + i * kGroup * kGroup * kSize);
      if constexpr (kGroup == 2) std::swap(square[1], square[2]);
      store(to + i * kGroupBytes, square);
    }
  }
};

struct Packer {
  void (*put_key)(const float*, const Panel&, std::byte*, Index);
  void (*put_value)(const float*, const Panel&, std::byte*, Index);
  void (*values_from_keys)(const PageFormat&, const std::byte*, Range, std::byte*);
};

template <class Packed>
constexpr Packer kPacker{&Packed::put_key, &Packed::put_value, &Packed::values_from_keys};

inline const Packer& packer_for(const Panel& panel) {
  if (panel.storage() == Storage::f32) return kPacker<Packing<Storage::f32>>;
  return panel.storage() == Storage::f16 ? kPacker<Packing<Storage::f16>>
                                         : kPacker<Packing<Storage::bf16>>;
}

inline void store_tokens(const Problem& problem, const SequenceView& sequence, Range kv_heads,
                         Range places) {
  const PageFormat& format = problem.format;
  const PageGrid grid(problem.layer.rule);
  std::byte* page = sequence.pages[grid.cell_of(places.begin)];
  Rotator rotator(problem.layer.rotation);
  RowBuffer row;
  for (Index place = places.begin; place < places.end; ++place) {
    const Index own = place - sequence.places.begin;
    const Index token = sequence.first_token + own;
    const Index slot = grid.slot_of(place);
    for (Index head = kv_heads.begin; head < kv_heads.end; ++head) {
      read_row(row_of(problem.key, token, head), row.data());
      rotator.rotate(row.data(), sequence.position_of(own));
      packer_for(format.keys)
          .put_key(row.data(), format.keys, page + format.keys_offset(head), slot);
      if (problem.layer.spec.values_in_keys) continue;
      read_row(row_of(problem.value, token, head), row.data());
      packer_for(format.values)
          .put_value(row.data(), format.values, page + format.values_offset(head), slot);
    }
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
