#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/grid.h"
#include "core/layer.h"
#include "core/mixing.h"
#include "core/range.h"
#include "core/storage.h"

namespace sinkwell::cpu {

inline constexpr Index kCacheLine = 64;
/// Columns in a strip: one AVX-512 vector of sums.
inline constexpr Index kStrip = 16;
/// Strips in a band: the widest block of registers, and all the tokens of a page.
inline constexpr Index kBandStrips = 4;
static_assert(kBandStrips * kStrip == kPageTokens);

/// A word is one column of a group of rows. It has 32 bits, as the dot instructions want them,
/// unless its elements are converted to float32: that is done to a run of them, so each is a word.
constexpr Index word_bytes(Storage storage) {
  const Codec& codec = codec_of(storage);
  return codec.decodes_to == Storage::f32 ? codec.bits / 8 : 4;
}

template <Storage S>
using PanelWord = std::conditional_t<word_bytes(S) == 2, std::uint16_t, std::uint32_t>;

template <Storage S>
struct RowsPerGroup {
  static constexpr Index kValue = 8 * word_bytes(S) / element_bits(S);
};

/// From a table, since kernels ask for each tile.
constexpr Index rows_per_group(Storage storage) { return by_storage<RowsPerGroup>(storage); }

/// Where in its word a row of a group lies. Rows take turns among the word's lanes of the type that
/// they decode to, so one mask picks rows that follow each other: two of fp8, or four of int4.
constexpr unsigned shift_of_row(Storage storage, Index row) {
  const auto at = static_cast<unsigned>(row * element_bits(codec_of(storage).decodes_to));
  return at % 32 + at / 32 * static_cast<unsigned>(element_bits(storage));
}

constexpr std::uint32_t mask_of_row(Storage storage, Index row) {
  return ~0U >> (32 - element_bits(storage)) << shift_of_row(storage, row);
}

/// How a panel's lines follow each other. A kernel takes the order in which its block of registers
/// reads them, since that is what a processor fetches fastest.
enum class PanelOrder : std::uint8_t {
  /// [strip][group of rows][column in strip]
  strips,
  /// [band][group of rows][column in band]. The last band may be narrower than the others.
  bands
};

/// A note is 32 bits for each token of a quantised panel: its scale, or one of a key's outliers.
inline constexpr Index kNoteBytes = kPageTokens * sizeof(float);

/// The right-hand matrix of a product, [rows, columns], which needs no horizontal sum. The tokens'
/// notes come first, since they are needed before the values.
class Panel {
 public:
  constexpr Panel(Storage storage, Index rows, Index columns, PanelOrder order,
                  Index outlier_words = 0)
      : storage_(storage),
        groups_(ceil_div(rows, rows_per_group(storage))),
        rows_(groups_ * rows_per_group(storage)),
        strips_(ceil_div(columns, kStrip)),
        line_bytes_(kStrip * word_bytes(storage)),
        first_code_(is_quantised(storage) ? (1 + outlier_words) * kNoteBytes : 0),
        band_bytes_(groups_ * kBandStrips * line_bytes_),
        strip_bytes_(groups_ * line_bytes_),
        group_bytes_{line_bytes_, line_bytes_} {
    if (order == PanelOrder::strips) return;
    strip_bytes_ = line_bytes_;
    group_bytes_ = {kBandStrips * line_bytes_, strips_ % kBandStrips * line_bytes_};
  }

  [[nodiscard]] constexpr Storage storage() const { return storage_; }
  /// Rounded up to whole groups.
  [[nodiscard]] constexpr Index rows() const { return rows_; }
  [[nodiscard]] constexpr Index groups() const { return groups_; }
  [[nodiscard]] constexpr Index strips() const { return strips_; }
  /// A line is one group of one strip.
  [[nodiscard]] constexpr Index line_bytes() const { return line_bytes_; }
  [[nodiscard]] constexpr Index code_bytes() const { return strips_ * groups_ * line_bytes_; }
  [[nodiscard]] constexpr Index bytes() const { return first_code_ + code_bytes(); }

  /// From one strip of a band to the next.
  [[nodiscard]] constexpr Index strip_bytes() const { return strip_bytes_; }

  /// From one of a strip's lines to the next.
  [[nodiscard]] constexpr Index group_bytes(Index strip) const {
    return group_bytes_[(strip | (kBandStrips - 1)) < strips_ ? 0 : 1];
  }

  /// The byte offset of a line.
  [[nodiscard]] constexpr Index line(Index group, Index strip) const {
    const auto [band, own] = std::pair{strip >> kBandShift, strip & (kBandStrips - 1)};
    return first_code_ + band * band_bytes_ + group * group_bytes(strip) + own * strip_bytes_;
  }

  /// The byte offset of one column of a group.
  [[nodiscard]] constexpr Index offset(Index group, Index column) const {
    return line(group, column / kStrip) + column % kStrip * (line_bytes_ / kStrip);
  }

  [[nodiscard]] constexpr Index notes() const { return first_code_ / kNoteBytes; }
  /// The byte offset of a token's scale, which is note 0, or of one of its outliers after that.
  [[nodiscard]] static constexpr Index note(Index number, Index slot) {
    return number * kNoteBytes + slot * Index{sizeof(float)};
  }

  /// Of the panel at `first`. Null unless it is quantised.
  [[nodiscard]] const float* scales(const std::byte* first) const {
    return first_code_ != 0 ? reinterpret_cast<const float*>(first) : nullptr;
  }

 private:
  static constexpr int kBandShift = std::countr_zero(std::size_t{kBandStrips});

  Storage storage_;
  Index groups_;
  Index rows_;
  Index strips_;
  Index line_bytes_;
  Index first_code_;
  Index band_bytes_;
  Index strip_bytes_;
  /// In a whole band, and in a narrower one.
  std::array<Index, 2> group_bytes_;
};

/// Goes up whenever the bytes of a page move, so that a ring's older memory is refused.
inline constexpr int kPageLayout = 2;

inline constexpr Index kPageBlocks = kPageTokens / kRecallBlock;
static_assert(kRecallBlock == kStrip);
/// Channels that lie a multiple of this apart share one spread in a summary.
inline constexpr Index kSpreads = 2 * kStrip;

/// What recall chooses by, for one page and KV head. It starts with a line that holds a float for
/// each block. Each block then has the mean of each channel of its keys, and their kSpreads
/// standard deviations, all in f16 and in units of that float.
struct SummaryFormat {
  explicit SummaryFormat(const Layer& layer)
      : means(round_up(layer.head_dim, kStrip)), bytes(layer.recall ? offset(kPageBlocks) : 0) {}

  [[nodiscard]] Index offset(Index block) const {
    return kCacheLine + block * (means + kSpreads) * 2;
  }

  Index means;
  Index bytes;
};

/// A page holds, for each KV head, keys as [channel, token] and then values as [token, channel].
/// Its size is the same in either order. With recall, the summaries of all heads come last and
/// together, so that choosing touches few of the system's pages.
struct PageFormat {
  PageFormat(const Layer& layer, PanelOrder order)
      : PageFormat(layer, order, outlier_words(layer)) {}
  PageFormat(const Layer& layer, PanelOrder order, Index outliers)
      : key_channels(layer.storage.key, layer.head_dim),
        value_channels(layer.values_in_keys ? key_channels.leading(value_dim(layer))
                                            : Channels(layer.storage.value, value_dim(layer))),
        keys(layer.storage.key, key_channels.count, kPageTokens, order, outliers),
        values(layer.storage.value, kPageTokens, value_channels.count, order),
        head_bytes(keys.bytes() + (layer.values_in_keys ? 0 : values.bytes())),
        summaries(layer),
        first_summary(layer.kv_heads * head_bytes),
        bytes(summaries_offset(layer.kv_heads)) {}

  [[nodiscard]] Index keys_offset(Index head) const { return head * head_bytes; }
  [[nodiscard]] Index values_offset(Index head) const { return keys_offset(head) + keys.bytes(); }

  [[nodiscard]] Index summaries_offset(Index head) const {
    return first_summary + head * summaries.bytes;
  }

  /// These copy stored bytes between two heads' parts of pages.
  void copy_token(const std::byte* from, Index from_slot, std::byte* to, Index to_slot) const;
  /// The first `tokens`, and perhaps a few more.
  void copy_tokens(const std::byte* from, std::byte* to, Index tokens) const;

  Channels key_channels;
  Channels value_channels;
  Panel keys;
  /// With values in keys this panel is not in the page, but made in scratch a tile at a time.
  Panel values;
  Index head_bytes;
  SummaryFormat summaries;
  Index first_summary;
  Index bytes;
};

}  // namespace sinkwell::cpu
