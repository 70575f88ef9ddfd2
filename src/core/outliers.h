#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>

#include "core/grid.h"
#include "core/rotation.h"
#include "core/storage.h"

// A quantised key keeps a few pairs of large channels apart from its codes, in a word each. Saved
// files hold these words, so what they mean can never change. Being constexpr, all of this also
// runs in a GPU's kernels.
namespace sinkwell {

inline constexpr int kMostOutliers = 3;
inline constexpr int kMostTags = 255;

/// The channels that may be taken out, which are those that are not also values.
inline Range outlier_channels(const Layer& layer) {
  return {layer.values_in_keys ? layer.value_dim.value_or(layer.head_dim) : 0, layer.head_dim};
}

/// For each head of a key: as many as keep int4 within 5 bits for an element.
inline int outlier_words(const Layer& layer) {
  if (!is_quantised(layer.storage.key)) return 0;
  const Index room = std::min(ceil_div(layer.head_dim, 16) - 2, outlier_channels(layer).size() / 2);
  return static_cast<int>(std::clamp<Index>(room, 0, kMostOutliers));
}

struct ChannelPair {
  int first;
  int second;
};

/// RoPE moves a large number back and forth between two channels, so they are taken out together.
/// Channels that the layer does not rotate pair up as most models rotate them.
struct OutlierFormat {
  OutlierFormat() = default;
  OutlierFormat(const Layer& layer, const Rotation& rotation)
      : words(outlier_words(layer)),
        first(static_cast<int>(outlier_channels(layer).begin)),
        turned(static_cast<int>(rotation.turns.size())),
        others(static_cast<int>(outlier_channels(layer).size() / 2) - turned),
        interleaved(rotation.interleaved),
        least_share(codec_of(layer.storage.key).least_outlier_share) {}

  /// A tag is a pair's number, from 1 to this. 0 stands for no pair.
  [[nodiscard]] constexpr int tags() const { return std::min(turned + others, +kMostTags); }

  /// Counts from 0. Any tag gives a pair of the head, since a file or a stale slot may hold any.
  [[nodiscard]] constexpr int pair_of(std::uint32_t tag) const {
    return std::max(std::min(static_cast<int>(tag), tags()), 1) - 1;
  }

  [[nodiscard]] constexpr ChannelPair channels(std::uint32_t tag) const {
    const int pair = pair_of(tag);
    if (pair >= turned) return {first + turned + pair, first + turned + pair + others};
    if (interleaved) return {first + 2 * pair, first + 2 * pair + 1};
    return {first + pair, first + pair + turned};
  }

  int words = 0;
  int first = 0;
  /// The pairs that the layer rotates, and those that follow them.
  int turned = 0;
  int others = 0;
  bool interleaved = false;
  float least_share = 0;
};

using OutlierTags = std::array<std::uint32_t, kMostOutliers>;

/// Sorts the first so many.
constexpr OutlierTags in_order(OutlierTags tags, int words) {
  for (const int i : {0, 1, 0}) {
    const std::uint32_t own = tags[i];
    if (i + 1 >= words || own <= tags[i + 1]) continue;
    tags[i] = tags[i + 1];
    tags[i + 1] = own;
  }
  return tags;
}

/// The position whose key chooses the pairs for the key at `position`. It is the first of its page,
/// so that a kernel can read a page's keys side by side. But a key that the next query does not see
/// may be in no saved file, and so passes nothing on.
constexpr Index outlier_chooser(const Rule& rule, Index position) {
  return std::max(position - PageGrid(rule).slot_of(position), rule.last_break(position));
}

/// The greatest power of two in a float's size. 0 for a denormal.
constexpr float binade_of(float x) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) & 0x7f800000U);
}

/// From the low end: a tag of 8 bits, an exponent e of 4, and a signed count of 10 for each
/// channel. They count steps of 2^(e - 7) times the binade of the key's scale, and add to what its
/// codes say.
struct OutlierWord {
  static constexpr std::uint32_t kTagMask = 0xffU;
  static constexpr std::uint32_t kExponentMask = 0xf00U;
  static constexpr float kSmallestStep = 0x1p-7F;
  /// Moves the exponent to where a float has its own.
  static constexpr unsigned kExponentShift = 15;
  static constexpr unsigned kCountBits = 10;
  static constexpr unsigned kLastCount = 32 - kCountBits;

  [[nodiscard]] constexpr std::uint32_t tag() const { return bits & kTagMask; }

  [[nodiscard]] constexpr float step(float scale) const {
    return binade_of(scale) * std::bit_cast<float>(std::bit_cast<std::uint32_t>(kSmallestStep) +
                                                   ((bits & kExponentMask) << kExponentShift));
  }
  [[nodiscard]] constexpr float first_count() const { return last_count_of(bits << kCountBits); }
  [[nodiscard]] constexpr float second_count() const { return last_count_of(bits); }

  std::uint32_t bits = 0;

 private:
  static constexpr float last_count_of(std::uint32_t word) {
    return static_cast<float>(static_cast<std::int32_t>(word) >> kLastCount);
  }
};

/// One pair of a key that is being quantised. Whole steps are taken out of its channels first, and
/// the codes get what is left. Where steps are finer than the codes, the word then also makes up
/// for the codes' error in these channels, in which queries tend to be large too.
class Outlier {
 public:
  constexpr Outlier() = default;
  constexpr Outlier(float first, float second) : first_(first), second_(second) {
    const float size = std::max({first, -first, second, -second});
    // The 9/8 leaves room to make up for errors. What is tiny or not finite stays with the codes.
    if (size > 0x1p-100F && size < 0x1p127F) step_ = binade_of(size * 1.125F) / 256;
  }

  [[nodiscard]] constexpr float left_of(float channel) const {
    return step_ == 0 ? channel : channel - static_cast<float>(count(channel, step_)) * step_;
  }

  /// With a smaller scale, even after clipping, the exponent would not fit.
  [[nodiscard]] constexpr float least_scale() const { return step_ / 128; }

  /// `first` and `second` are what the codes say of the two channels, at a scale of 1.
  [[nodiscard]] constexpr OutlierWord word(std::uint32_t tag, float scale, float first,
                                           float second) const {
    const float smallest = binade_of(scale) * OutlierWord::kSmallestStep;
    if (smallest < std::numeric_limits<float>::min() || smallest > 0x1p120F) return {tag};
    const float step = std::max(step_, smallest);
    const auto field = [&](float wanted, float coded) {
      const int own = count(wanted - coded * scale, step);
      return static_cast<std::uint32_t>(own) << OutlierWord::kLastCount;
    };
    const auto exponent =
        std::bit_cast<std::uint32_t>(step) - std::bit_cast<std::uint32_t>(smallest);
    return {tag | exponent >> OutlierWord::kExponentShift |
            field(first_, first) >> OutlierWord::kCountBits | field(second_, second)};
  }

 private:
  /// The nearest that a word can hold. A NaN gives the least.
  static constexpr int count(float value, float step) {
    return static_cast<int>(std::min(511.0F, std::max(-511.0F, value / step)) + 512.5F) - 512;
  }

  float first_ = 0;
  float second_ = 0;
  float step_ = 0;
};

/// The tags that a key takes over from the words of an earlier one, each pair once.
template <class WordAt>
constexpr OutlierTags inherited_tags(const OutlierFormat& format, const WordAt& word_at) {
  OutlierTags tags{};
  std::uint32_t last = 0;
  for (int i = 0; i < kMostOutliers; ++i) {
    const std::uint32_t tag = i < format.words ? OutlierWord{word_at(i)}.tag() : 0;
    if (tag > last && Index{tag} <= format.tags()) tags[i] = last = tag;
  }
  return tags;
}

}  // namespace sinkwell
