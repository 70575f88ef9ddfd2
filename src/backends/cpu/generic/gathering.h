#pragma once

#include "backends/cpu/generic/engine.h"
#include "backends/cpu/generic/listed_tile.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// For each strip of a tile, where a panel would start that has those keys in that strip.
using KeyStrips = std::array<const std::byte*, kPageTokens / kStrip>;

/// Copies a tile of listed keys from a cache's pages into one head's part of a page. Sixteen that
/// lie as a strip there, and come to lie so here, are copied together.
class Gathering {
 public:
  Gathering(const Problem& problem, const SequenceView& sequence, const ListedRequest& request)
      : format_(problem.format),
        sequence_(sequence),
        request_(request),
        grid_(problem.layer.rule),
        has_values_(!problem.layer.spec.values_in_keys) {}

  /// Keys that are scored a strip at a time stay in their pages, if they lie as a strip there.
  KeyStrips copy(std::byte* to) const {
    KeyStrips keys;
    keys.fill(to);
    const bool leaves_keys = request_.by_strips && has_values_;
    const auto copy_strip = [&](const std::byte* head, Index from, Index at) {
      for_each_part(from, at, !leaves_keys, [=](Part part) { copy_part(head, to, part); });
      if (leaves_keys) keys[at] = head + (format_.keys.line(0, from) - format_.keys.line(0, at));
    };
    const auto copy_token = [&](const std::byte* head, Index from_slot, Index to_slot) {
      format_.copy_token(head, from_slot, to, to_slot);
    };
    for_each_piece(request_.tile, copy_strip, copy_token);
    return keys;
  }

  /// Lists the next tile's strips, and returns how many runs that makes, at least one. Parts that
  /// are smaller than a run are fetched at once.
  Index list_runs(const std::byte** runs, const std::byte* anything) const {
    const std::byte** end = runs;
    const auto list_strip = [&](const std::byte* head, Index strip, Index /*to_strip*/) {
      for_each_part(strip, strip, true, [&](Part part) {
        const std::byte* first = head + part.from;
        if (part.bytes < kRunBytes) {
          for (Index i = 0; i < part.count; ++i) fetch_line(first + i * part.stride);
        } else {
          end =
              list_runs_from(first, std::min(part.bytes / kRunBytes, runs + kMostRuns - end), end);
        }
      });
    };
    for_each_piece(request_.next, list_strip, [](const std::byte*, Index, Index) {});
    if (end == runs) *end++ = anything;
    return end - runs;
  }

 private:
  /// Some of a strip's bytes, by their offsets in two heads. Lines that lie apart come many at
  /// once.
  struct Part {
    Index from;
    Index to;
    Index bytes;
    Index count = 1;
    Index stride = 0;
  };

  static SINKWELL_INLINE void copy_part(const std::byte* from, std::byte* to, Part part) {
    from += part.from;
    to += part.to;
    for (; part.count > 0; --part.count, from += part.stride, to += part.stride) {
      Index at = 0;
      for (; at + Index{sizeof(Words)} <= part.bytes; at += sizeof(Words)) {
        store(to + at, load<Words>(from + at));
      }
      if (at < part.bytes) store(to + at, load<Halves>(from + at));
    }
  }

  /// Calls `strip(head, from, to)` and `token(head, from, to)`, with a head's part of a page.
  template <class Strip, class Token>
  void for_each_piece(const ListedTile& tile, const Strip& strip, const Token& token) const {
    const Index first_node = sequence_.tree == nullptr ? kMaxLength : sequence_.places.begin;
    Index slot = 0;
    for (const Range run : tile.runs()) {
      for (Index key = run.begin; key < run.end;) {
        const Index place = sequence_.place_of(key, request_.token);
        const std::byte* head =
            sequence_.pages[grid_.cell_of(place)] + format_.keys_offset(request_.kv_head);
        const Index from = grid_.slot_of(place);
        const Index end = std::min(key + kStrip, run.end);
        // What a strip has beyond the tile's end is masked like the rest of any page.
        const bool fills = end - key == kStrip || slot + end - key == tile.size();
        const bool is_strip = (from | slot) % kStrip == 0 && fills && end <= first_node;
        is_strip ? strip(head, from / kStrip, slot / kStrip) : token(head, from, slot);
        slot += is_strip ? end - key : 1;
        key = is_strip ? end : key + 1;
      }
    }
  }

  template <class Visit>
  SINKWELL_INLINE void for_each_part(Index from, Index to, bool with_keys,
                                     const Visit& visit) const {
    const auto notes_of = [&](const Panel& panel, Index first) {
      if (panel.notes() == 0) return;
      visit({first + Panel::note(0, from * kStrip), first + Panel::note(0, to * kStrip),
             kStrip * sizeof(float), panel.notes(), Panel::note(1, 0)});
    };
    const Panel& keys = format_.keys;
    notes_of(keys, 0);
    if (with_keys) {
      const Index together = kTakesBands ? 1 : keys.groups();
      visit({keys.line(0, from), keys.line(0, to), together * keys.line_bytes(),
             keys.groups() / together, keys.group_bytes(0)});
    }
    if (!has_values_) return;
    const Panel& values = format_.values;
    const Index first = keys.bytes();
    notes_of(values, first);
    const Index each = kStrip / rows_per_group(values.storage());
    for (Index strip = 0; strip < values.strips(); strip += kTakesBands ? kBandStrips : 1) {
      visit({first + values.line(from * each, strip), first + values.line(to * each, strip),
             each * values.group_bytes(strip)});
    }
  }

  const PageFormat& format_;
  const SequenceView& sequence_;
  const ListedRequest& request_;
  PageGrid grid_;
  bool has_values_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
