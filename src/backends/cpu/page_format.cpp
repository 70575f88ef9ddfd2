#include "backends/cpu/page_format.h"

#include <cstring>

namespace sinkwell::cpu {
namespace {

void copy_notes(const Panel& panel, const std::byte* from, Index from_slot, std::byte* to,
                Index to_slot, Index count) {
  for (Index note = 0; note < panel.notes(); ++note) {
    std::memcpy(to + Panel::note(note, to_slot), from + Panel::note(note, from_slot),
                static_cast<std::size_t>(count) * sizeof(float));
  }
}

void copy_column(const Panel& panel, const std::byte* from, Index from_slot, std::byte* to,
                 Index to_slot) {
  copy_notes(panel, from, from_slot, to, to_slot, 1);
  from += panel.offset(0, from_slot);
  to += panel.offset(0, to_slot);
  const Index step = panel.group_bytes(0);
  const Index end = panel.groups() * step;
  if (word_bytes(panel.storage()) == 2) {
    for (Index at = 0; at < end; at += step) std::memcpy(to + at, from + at, 2);
  } else {
    for (Index at = 0; at < end; at += step) std::memcpy(to + at, from + at, 4);
  }
}

void copy_row(const Panel& panel, const std::byte* from, Index from_slot, std::byte* to,
              Index to_slot) {
  copy_notes(panel, from, from_slot, to, to_slot, 1);
  const Storage storage = panel.storage();
  const Index group = rows_per_group(storage);
  const unsigned from_shift = shift_of_row(storage, from_slot % group);
  const unsigned to_shift = shift_of_row(storage, to_slot % group);
  const std::uint32_t mask = mask_of_row(storage, to_slot % group);
  for (Index column = 0; column < panel.strips() * kStrip; column += kStrip) {
    const std::byte* source = from + panel.offset(from_slot / group, column);
    std::byte* target = to + panel.offset(to_slot / group, column);
    if (group == 1) {
      std::memcpy(target, source, static_cast<std::size_t>(panel.line_bytes()));
      continue;
    }
    std::array<std::uint32_t, kStrip> given{};
    std::array<std::uint32_t, kStrip> words{};
    std::memcpy(given.data(), source, sizeof given);
    std::memcpy(words.data(), target, sizeof words);
    for (Index i = 0; i < kStrip; ++i) {
      words[i] = (words[i] & ~mask) | (given[i] >> from_shift << to_shift & mask);
    }
    std::memcpy(target, words.data(), sizeof words);
  }
}

/// Copies the first `rows` rows of the first `columns` columns, in whole groups, and strips or
/// bands.
void copy_corner(const Panel& panel, Index rows, Index columns, const std::byte* from,
                 std::byte* to) {
  copy_notes(panel, from, 0, to, 0, kPageTokens);
  const Index groups = ceil_div(rows, rows_per_group(panel.storage()));
  const Index together = panel.group_bytes(0) / panel.line_bytes();
  for (Index strip = 0; strip * kStrip < columns; strip += together) {
    const Index offset = panel.line(0, strip);
    std::memcpy(to + offset, from + offset,
                static_cast<std::size_t>(groups * panel.group_bytes(strip)));
  }
}

}  // namespace

void PageFormat::copy_token(const std::byte* from, Index from_slot, std::byte* to,
                            Index to_slot) const {
  copy_column(keys, from, from_slot, to, to_slot);
  if (head_bytes == keys.bytes()) return;
  copy_row(values, from + keys.bytes(), from_slot, to + keys.bytes(), to_slot);
}

void PageFormat::copy_tokens(const std::byte* from, std::byte* to, Index tokens) const {
  copy_corner(keys, key_channels.count, tokens, from, to);
  if (head_bytes == keys.bytes()) return;
  copy_corner(values, tokens, value_channels.count, from + keys.bytes(), to + keys.bytes());
}

}  // namespace sinkwell::cpu
