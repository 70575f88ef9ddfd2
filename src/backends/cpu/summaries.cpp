#include "backends/cpu/summaries.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/kernel.h"
#include "backends/cpu/page_rows.h"

namespace sinkwell::cpu {
namespace {

/// `key_at(position)` gives a head's part of a page, and the slot there.
template <class KeyAt>
void summarise(const CheckedLayer& layer, const PageFormat& format, Index first_key,
               const KeyAt& key_at, std::byte* summaries) {
  const Index stride = format.summaries.means;
  std::array<float, kRecallBlock * kMaxHeadDim> keys;
  for (Index i = 0; i < kRecallBlock; ++i) {
    const auto [head, slot] = key_at(first_key + i);
    float* key = &keys[i * stride];
    read_key(layer, format, head, slot, key);
    std::fill(key + layer.spec.head_dim, key + stride, 0.0F);
  }
  chosen_isa().kernel->summarise(layer, keys.data(), first_key, summaries);
}

}  // namespace

void summarise_page(const CheckedLayer& layer, const PageFormat& format, std::byte* page,
                    Range kv_heads, Range positions) {
  if (!layer.spec.recall || layer.rule.is_sink(positions.begin)) return;
  const Index origin = positions.begin - PageGrid(layer.rule).slot_of(positions.begin);
  const Range slots = positions.shifted(-origin);
  for (Index block = slots.begin / kRecallBlock; block < slots.end / kRecallBlock; ++block) {
    for (Index head = kv_heads.begin; head < kv_heads.end; ++head) {
      const auto key_at = [&](Index position) {
        return std::pair(page + format.keys_offset(head), position - origin);
      };
      summarise(layer, format, origin + block * kRecallBlock, key_at,
                page + format.summaries_offset(head));
    }
  }
}

void summarise_path(const CheckedLayer& layer, const PageFormat& format,
                    const SequenceView& sequence, Index token, Index kv_head, Index first_key,
                    std::byte* summaries) {
  const PageGrid grid(layer.rule);
  const auto key_at = [&](Index position) {
    const Index place = sequence.place_of(position, token);
    return std::pair(sequence.pages[grid.cell_of(place)] + format.keys_offset(kv_head),
                     grid.slot_of(place));
  };
  summarise(layer, format, first_key, key_at, summaries);
}

}  // namespace sinkwell::cpu
