#pragma once

#include "backends/cpu/generic/engine.h"
#include "backends/cpu/generic/listed_tile.h"

namespace sinkwell::cpu::SINKWELL_ISA {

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

  void copy(std::byte* to) const {
    const auto copy_strip = [&](const std::byte* head, Index from_strip, Index to_strip) {
      for_each_part(from_strip, to_strip, [&](Index from, Index at, Index bytes) {
        for (Index i = 0; i < bytes; i += sizeof(Part))
          store(to + at + i, load<Part>(head + from + i));
      });
    };
    const auto copy_token = [&](const std::byte* head, Index from_slot, Index to_slot) {
      format_.copy_token(head, from_slot, to, to_slot);
    };
    for_each_piece(request_.tile, copy_strip, copy_token);
  }

  /// Lists the next tile's strips, and returns how many runs that makes, at least one. Parts that
  /// are smaller than a run are fetched at once.
  Index list_runs(const std::byte** runs, const std::byte* anything) const {
    const std::byte** end = runs;
    const auto list_strip = [&](const std::byte* head, Index strip, Index /*to_strip*/) {
      for_each_part(strip, strip, [&](Index from, Index /*at*/, Index bytes) {
        if (bytes < kRunBytes) return __builtin_prefetch(head + from);
        end = list_runs_from(head + from, std::min(bytes / kRunBytes, runs + kMostRuns - end), end);
      });
    };
    for_each_piece(request_.next, list_strip, [](const std::byte*, Index, Index) {});
    if (end == runs) *end++ = anything;
    return end - runs;
  }

 private:
  /// No wider than a line of 16-bit words.
  using Part = std::conditional_t<kLanes == kStrip, Halves, Words>;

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

  /// Calls `part(from, to, bytes)` with the offsets of each run of a strip's bytes.
  template <class Visit>
  SINKWELL_INLINE void for_each_part(Index from, Index to, const Visit& part) const {
    const auto notes_of = [&](const Panel& panel, Index first) {
      for (Index note = 0; note < panel.notes(); ++note) {
        part(first + Panel::note(note, from * kStrip), first + Panel::note(note, to * kStrip),
             kStrip * sizeof(float));
      }
    };
    const Panel& keys = format_.keys;
    notes_of(keys, 0);
    const Index groups = kTakesBands ? 1 : keys.groups();
    for (Index group = 0; group < keys.groups(); group += groups) {
      part(keys.line(group, from), keys.line(group, to), groups * keys.line_bytes());
    }
    if (!has_values_) return;
    const Panel& values = format_.values;
    const Index first = keys.bytes();
    notes_of(values, first);
    const Index each = kStrip / rows_per_group(values.storage());
    for (Index strip = 0; strip < values.strips(); strip += kTakesBands ? kBandStrips : 1) {
      part(first + values.line(from * each, strip), first + values.line(to * each, strip),
           each * values.group_bytes(strip));
    }
  }

  const PageFormat& format_;
  const SequenceView& sequence_;
  const ListedRequest& request_;
  PageGrid grid_;
  bool has_values_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
