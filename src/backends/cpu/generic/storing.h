#pragma once

#include "backends/cpu/generic/mixing.h"
#include "backends/cpu/generic/packing.h"
#include "backends/cpu/generic/rope.h"
#include "backends/cpu/generic/tensor_rows.h"

// Takes a call's new tokens to a cache's pages.
namespace sinkwell::cpu::SINKWELL_ISA {

/// The longest pairs of a rotated key in the order of their tags, or none if the rest is as long.
inline OutlierTags choose_outliers(const OutlierFormat& format, const float* key) {
  // Doubles hold the square of any float.
  std::array<std::pair<double, std::uint32_t>, kMostOutliers + 1> longest{};
  double all = 0;
  for (std::uint32_t tag = 1; std::cmp_less_equal(tag, format.tags()); ++tag) {
    const auto [first, second] = format.channels(tag);
    const double square = double{key[first]} * key[first] + double{key[second]} * key[second];
    all += square;
    int at = format.words;
    for (; at > 0 && square > longest[at - 1].first; --at) longest[at] = longest[at - 1];
    longest[at] = {square, tag};
  }
  OutlierTags tags{};
  double taken = 0;
  for (int i = 0; i < format.words; ++i) {
    taken += longest[i].first;
    tags[i] = longest[i].second;
  }
  return taken > all * format.least_share ? in_order(tags, format.words) : OutlierTags{};
}

class TokenWriter {
 public:
  TokenWriter(const Problem& problem, const SequenceView& sequence)
      : problem_(problem),
        format_(problem.format),
        outliers_(problem.layer.outliers),
        sequence_(sequence),
        grid_(problem.layer.rule),
        rotator_(problem.layer.rotation) {}

  void write(Index place, Range kv_heads) {
    const Index token = place - sequence_.places.begin;
    const Index slot = grid_.slot_of(place);
    const Index source = outliers_.words == 0 ? place : source_of_tags(token);
    for (Index head = kv_heads.begin; head < kv_heads.end; ++head) {
      std::byte* keys = head_at(place, head);
      const OutlierTags tags = read_key_and_tags(token, head, source);
      write_key(tags, keys, slot);
      if (problem_.layer.spec.values_in_keys) continue;
      read_row(row_of(problem_.value, sequence_.first_token + token, head), row_.data());
      mix(row_.data(), format_.value_channels);
      packer_for(format_.values)
          .put_value(row_.data(), format_.values, keys + format_.keys.bytes(), slot);
    }
  }

 private:
  [[nodiscard]] std::byte* head_at(Index place, Index head) const {
    return sequence_.pages[grid_.cell_of(place)] + format_.keys_offset(head);
  }

  /// The place of a key with the same pairs as the token's. Only a tree's nodes lie in other pages
  /// than their ancestors, which another thread may be writing.
  [[nodiscard]] Index source_of_tags(Index token) const {
    const Index position = sequence_.position_of(token);
    const Index chooser = outlier_chooser(problem_.layer.rule, position);
    if (sequence_.tree == nullptr) return std::max(chooser, position - 1);
    return sequence_.place_of(std::max(chooser, sequence_.places.begin - 1), token);
  }

  void read_key(Index token, Index head) {
    read_row(row_of(problem_.key, sequence_.first_token + token, head), row_.data());
    rotator_.rotate(row_.data(), sequence_.position_of(token));
  }

  OutlierTags read_key_and_tags(Index token, Index head, Index source) {
    const Index chooser = source - sequence_.places.begin;
    OutlierTags tags{};
    if (chooser < 0 || (chooser < token && sequence_.tree == nullptr)) {
      const std::byte* earlier = head_at(source, head);
      tags = inherited_tags(outliers_, [&](int i) {
        return load<std::uint32_t>(earlier + Panel::note(1 + i, grid_.slot_of(source)));
      });
    } else if (outliers_.words > 0) {
      read_key(chooser, head);
      tags = choose_outliers(outliers_, row_.data());
      if (chooser == token) return tags;
    }
    read_key(token, head);
    return tags;
  }

  void write_key(const OutlierTags& tags, std::byte* keys, Index slot) {
    std::array<Outlier, kMostOutliers> taken;
    float least_scale = 0;
    for (int i = 0; i < outliers_.words; ++i) {
      if (tags[i] == 0) continue;
      const auto [first, second] = outliers_.channels(tags[i]);
      taken[i] = Outlier(row_[first], row_[second]);
      row_[first] = taken[i].left_of(row_[first]);
      row_[second] = taken[i].left_of(row_[second]);
      least_scale = std::max(least_scale, taken[i].least_scale());
    }
    mix(row_.data(), format_.key_channels);
    packer_for(format_.keys)
        .put_key(row_.data(), format_.keys, keys, slot,
                 {format_.key_channels, outliers_, least_scale});
    if (tags != OutlierTags{}) unmix(row_.data(), format_.key_channels);
    for (int i = 0; i < outliers_.words; ++i) {
      const auto [first, second] = outliers_.channels(tags[i]);
      const float scale = format_.keys.scales(keys)[slot];
      store(keys + Panel::note(1 + i, slot),
            tags[i] == 0 ? 0 : taken[i].word(tags[i], scale, row_[first], row_[second]).bits);
    }
  }

  const Problem& problem_;
  const PageFormat& format_;
  const OutlierFormat& outliers_;
  const SequenceView& sequence_;
  PageGrid grid_;
  Rotator rotator_;
  RowBuffer row_;
};

/// `places` lie in one page.
inline void store_tokens(const Problem& problem, const SequenceView& sequence, Range kv_heads,
                         Range places) {
  TokenWriter writer(problem, sequence);
  for (Index place = places.begin; place < places.end; ++place) writer.write(place, kv_heads);
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
