#include "backends/cpu/page_rows.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "backends/cpu/kernel.h"
#include "core/decoding.h"

namespace sinkwell::cpu {
namespace {

/// One head's keys or values in a `TokenRows`, for the tokens of `slots`.
struct HeadRows {
  [[nodiscard]] std::byte* row(Index slot) const {
    return first + (slot - slots.begin) * heads * bytes;
  }

  /// Calls `visit(offset in the panel, address)` for each note that both have.
  template <class Visit>
  void for_each_note(const Panel& panel, const Visit& visit) const {
    constexpr Index kSize = sizeof(float);
    const Index words = outliers == nullptr ? 0 : panel.notes() - 1;
    for (Index slot = slots.begin; panel.notes() > 0 && slot < slots.end; ++slot) {
      const Index own = (slot - slots.begin) * heads + head;
      visit(Panel::note(0, slot), scales + own * kSize);
      for (Index i = 0; i < words; ++i) {
        visit(Panel::note(1 + i, slot), outliers + (own * words + i) * kSize);
      }
    }
  }

  Range slots;
  Index heads;
  Index head;
  /// Of one row.
  Index bytes;
  std::byte* first;
  std::byte* scales;
  std::byte* outliers = nullptr;
};

template <Storage S>
class Transposition {
  static_assert(kCodec<S>.block == (is_quantised(S) ? kStrip : 1),
                "files have the padding of pages");

 public:
  /// A key is a column of its panel, whose words hold channels that follow one another. Only
  /// an odd count of bf16 leaves half a word over.
  static void get_keys(const Panel& panel, const std::byte* keys, const HeadRows& to) {
    const Index whole = to.bytes / kUnit;
    const Index step = panel.group_bytes(0);
    for (Index slot = to.slots.begin; slot < to.slots.end; ++slot) {
      const std::byte* column = keys + panel.offset(0, slot);
      std::byte* row = to.row(slot);
      for (Index i = 0; i < whole; ++i) move_word<false>(column + i * step, row + i * kUnit);
      if (whole < panel.groups()) std::memcpy(row + whole * kUnit, column + whole * step, 2);
    }
    get_notes(panel, keys, to);
  }

  static void put_keys(const Panel& panel, const HeadRows& from, std::byte* keys) {
    const Index whole = from.bytes / kUnit;
    const Index step = panel.group_bytes(0);
    for (Index slot = from.slots.begin; slot < from.slots.end; ++slot) {
      std::byte* column = keys + panel.offset(0, slot);
      const std::byte* row = from.row(slot);
      for (Index i = 0; i < whole; ++i) move_word<true>(row + i * kUnit, column + i * step);
      if (whole < panel.groups()) std::memcpy(column + whole * step, row + whole * kUnit, 2);
    }
    put_notes(panel, from, keys);
  }

  /// A value is a row of its panel, whose words hold one channel of several tokens.
  static void get_values(const Panel& panel, const std::byte* values, const HeadRows& to) {
    const Index bytes = to.bytes;
    for (Index slot = to.slots.begin; slot < to.slots.end; ++slot) {
      const auto line = [&](Index at) { return values + panel.line(slot / kGroup, at / kPiece); };
      const unsigned shift = shift_of_row(S, slot % kGroup);
      std::byte* row = to.row(slot);
      Index at = 0;
      for (; at + kPiece <= bytes; at += kPiece) pick(line(at), shift, row + at);
      if (at == bytes) continue;
      std::array<std::byte, kPiece> last{};
      pick(line(at), shift, last.data());
      std::memcpy(row + at, last.data(), static_cast<std::size_t>(bytes - at));
    }
    get_notes(panel, values, to);
  }

  /// The panel is zero beforehand.
  static void put_values(const Panel& panel, const HeadRows& from, std::byte* values) {
    const Index bytes = from.bytes;
    for (Index slot = from.slots.begin; slot < from.slots.end; ++slot) {
      const auto line = [&](Index at) { return values + panel.line(slot / kGroup, at / kPiece); };
      const unsigned shift = shift_of_row(S, slot % kGroup);
      const std::byte* row = from.row(slot);
      Index at = 0;
      for (; at + kPiece <= bytes; at += kPiece) place(row + at, shift, line(at));
      if (at == bytes) continue;
      std::array<std::byte, kPiece> last{};
      std::memcpy(last.data(), row + at, static_cast<std::size_t>(bytes - at));
      place(last.data(), shift, line(at));
    }
    put_notes(panel, from, values);
  }

 private:
  static constexpr Index kBits = element_bits(S);
  static constexpr Index kGroup = rows_per_group(S);
  using Unit = PanelWord<S>;
  static constexpr Index kUnit = sizeof(Unit);
  /// One strip of one row.
  static constexpr Index kPiece = kStrip * kBits / 8;
  /// In a row, codes of under 8 bits share a byte.
  static constexpr Index kTogether = std::max<Index>(1, 8 / kBits);
  static constexpr std::uint32_t kMask = mask_of_row(S, 0);
  /// So many of them.
  using Element = std::conditional_t<kBits <= 8, std::uint8_t,
                                     std::conditional_t<kBits == 16, std::uint16_t, std::uint32_t>>;

  /// Swaps the two middle quarters of each run of 4 * By bits.
  template <unsigned By>
  static std::uint32_t swap_middles(std::uint32_t word) {
    constexpr auto kEachRun = static_cast<std::uint32_t>(~0U / ((std::uint64_t{1} << 4 * By) - 1));
    const std::uint32_t differing = (word ^ word >> By) & kEachRun * (((1U << By) - 1) << By);
    return word ^ (differing | differing << By);
  }

  /// The perfect shuffle of the elements in a word's two halves, or its inverse.
  template <bool Forward, unsigned By = 8>
  static std::uint32_t shuffled(std::uint32_t word) {
    if constexpr (Index{By} < kBits) {
      return word;
    } else {
      return Forward ? shuffled<Forward, By / 2>(swap_middles<By>(word))
                     : swap_middles<By>(shuffled<Forward, By / 2>(word));
    }
  }

  /// Between a row's order of elements and that of `shift_of_row`. Each shuffle doubles how far
  /// apart two neighbours lie.
  template <bool ToPage>
  static void move_word(const std::byte* from, std::byte* to) {
    constexpr Index kApart = kGroup == 1 ? kBits : shift_of_row(S, 1);
    Unit word = 0;
    std::memcpy(&word, from, sizeof word);
    for (Index apart = kBits; apart < kApart; apart *= 2) word = shuffled<ToPage>(word);
    std::memcpy(to, &word, sizeof word);
  }

  /// A fold, since GCC does not vectorise `pick` around a loop.
  template <std::size_t... I>
  static Element joined(const std::array<Unit, kTogether>& words, unsigned shift,
                        std::index_sequence<I...> /*each*/) {
    return static_cast<Element>((((words[I] >> shift & kMask) << I * kBits) | ...));
  }

  static void pick(const std::byte* __restrict line, unsigned shift, std::byte* __restrict piece) {
    for (Index i = 0; i < kPiece / Index{sizeof(Element)}; ++i) {
      std::array<Unit, kTogether> words{};
      std::memcpy(words.data(), line + i * Index{sizeof words}, sizeof words);
      const auto element = joined(words, shift, std::make_index_sequence<kTogether>());
      std::memcpy(piece + i * Index{sizeof element}, &element, sizeof element);
    }
  }

  static void place(const std::byte* __restrict piece, unsigned shift, std::byte* __restrict line) {
    std::array<Element, kPiece / sizeof(Element)> elements{};
    std::memcpy(elements.data(), piece, sizeof elements);
    for (Index i = 0; i < kStrip; ++i) {
      const Unit element = elements[i / kTogether] >> (i % kTogether * kBits) & kMask;
      Unit word = 0;
      std::memcpy(&word, line + i * kUnit, sizeof word);
      word |= element << shift;
      std::memcpy(line + i * kUnit, &word, sizeof word);
    }
  }

  static void get_notes(const Panel& panel, const std::byte* first, const HeadRows& to) {
    to.for_each_note(panel, [&](Index at, std::byte* own) { std::memcpy(own, first + at, 4); });
  }

  static void put_notes(const Panel& panel, const HeadRows& from, std::byte* first) {
    from.for_each_note(panel, [&](Index at, std::byte* own) { std::memcpy(first + at, own, 4); });
  }
};

struct Mover {
  void (*get_keys)(const Panel&, const std::byte*, const HeadRows&);
  void (*get_values)(const Panel&, const std::byte*, const HeadRows&);
  void (*put_keys)(const Panel&, const HeadRows&, std::byte*);
  void (*put_values)(const Panel&, const HeadRows&, std::byte*);
};

template <Storage S>
struct MoverOf {
  using Of = Transposition<S>;
  static constexpr Mover kValue{&Of::get_keys, &Of::get_values, &Of::put_keys, &Of::put_values};
};

const Mover& mover_for(Storage storage) { return by_storage<MoverOf>(storage); }

HeadRows keys_of(const Layer& layer, const TokenRows& rows, Range slots, Index head) {
  const Index bytes = head_row_bytes(layer.storage.key, layer.head_dim);
  return {slots,           layer.kv_heads,   head, bytes, rows.keys + head * bytes,
          rows.key_scales, rows.key_outliers};
}

HeadRows values_of(const Layer& layer, const TokenRows& rows, Range slots, Index head) {
  const Index bytes = head_row_bytes(layer.storage.value, value_dim(layer));
  return {slots, layer.kv_heads, head, bytes, rows.values + head * bytes, rows.value_scales};
}

}  // namespace

void page_to_rows(const Layer& layer, const std::byte* page, Range slots, const TokenRows& to) {
  const PageFormat format = chosen_format(layer);
  for (Index head = 0; head < layer.kv_heads; ++head) {
    mover_for(layer.storage.key)
        .get_keys(format.keys, page + format.keys_offset(head), keys_of(layer, to, slots, head));
    if (layer.values_in_keys) continue;
    mover_for(layer.storage.value)
        .get_values(format.values, page + format.values_offset(head),
                    values_of(layer, to, slots, head));
  }
}

void read_key(const CheckedLayer& layer, const PageFormat& format, const std::byte* head,
              Index slot, float* to) {
  const Storage storage = layer.spec.storage.key;
  std::array<std::byte, kMaxHeadDim * sizeof(float)> row;
  std::array<std::byte, sizeof(float)> scale{};
  std::array<std::byte, kMostOutliers * sizeof(OutlierWord)> outliers{};
  const Index bytes = head_row_bytes(storage, layer.spec.head_dim);
  mover_for(storage).get_keys(
      format.keys, head,
      {{slot, slot + 1}, 1, 0, bytes, row.data(), scale.data(), outliers.data()});
  decode_key(layer, row.data(), scale.data(), outliers.data(), to);
}

void rows_to_page(const Layer& layer, const TokenRows& from, std::byte* page, Range slots) {
  const PageFormat format = chosen_format(layer);
  for (Index head = 0; head < layer.kv_heads; ++head) {
    std::memset(page + format.keys_offset(head), 0, static_cast<std::size_t>(format.head_bytes));
    mover_for(layer.storage.key)
        .put_keys(format.keys, keys_of(layer, from, slots, head), page + format.keys_offset(head));
    if (layer.values_in_keys) continue;
    mover_for(layer.storage.value)
        .put_values(format.values, values_of(layer, from, slots, head),
                    page + format.values_offset(head));
  }
}

}  // namespace sinkwell::cpu
