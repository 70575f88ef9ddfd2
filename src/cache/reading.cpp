#include "cache/reading.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <numeric>

#include "core/decoding.h"
#include "core/grid.h"
#include "core/parallel.h"
#include "core/thread_count.h"

namespace sinkwell::detail {

Reading::Reading(const SequenceState& sequence, Index layer)
    : cache_(sequence.cache()), layer_(cache_->layer(layer, "read")) {
  const std::scoped_lock lock(cache_->mutex);
  sequence.require_idle("read");
  const Index length = sequence.length();
  sinks_ = intersect(layer_.rule.sink_keys(length), {0, length});
  recent_ = held_keys(layer_.keeping, length, length);
  pages_ = std::make_unique<PageList>(sequence.lists()[layer_.list], recent_);
}

Reading::~Reading() {
  const std::scoped_lock lock(cache_->mutex);
  pages_.reset();
}

void Reading::copy(Index* positions, float* keys, float* values) const {
  const Layer& spec = layer_.spec;
  const PageGrid grid(layer_.rule);
  Index first_row = 0;
  for (const Range run : {sinks_, recent_}) {
    const Range cells = grid.cells_of(run);
    const int threads = cells.size() > 1 ? thread_count() : 1;
    std::vector<std::vector<std::byte>> memory(static_cast<std::size_t>(threads));
    parallel_for(cells.size(), threads, [&](Index i, int worker) {
      const Range own = intersect(run, grid.positions_of(cells.begin + i));
      const Index row = first_row + own.begin - run.begin;
      std::iota(positions + row, positions + row + own.size(), own.begin);
      decode(own, memory[worker], keys + row * spec.kv_heads * spec.head_dim,
             values + row * spec.kv_heads * value_dim(spec));
    });
    first_row += run.size();
  }
}

void Reading::decode(Range positions, std::vector<std::byte>& memory, float* keys,
                     float* values) const {
  const Layer& spec = layer_.spec;
  const Index tokens = positions.size();
  const TokenParts<Index> bytes = token_bytes(spec);
  const auto parts = bytes.all();
  memory.resize(static_cast<std::size_t>(tokens * std::reduce(parts.begin(), parts.end())));
  TokenRows rows{.keys = memory.data()};
  rows.key_scales = rows.keys + tokens * bytes.keys;
  rows.values = rows.key_scales + tokens * bytes.key_scales;
  rows.value_scales = rows.values + tokens * bytes.values;
  rows.key_outliers = rows.value_scales + tokens * bytes.value_scales;
  const PageGrid grid(layer_.rule);
  const Index slot = grid.slot_of(positions.begin);
  cache_->pool.store().export_tokens(spec, pages_->view().id(grid.cell_of(positions.begin)),
                                     {slot, slot + tokens}, rows);

  const Index heads = spec.kv_heads;
  for (Index head = 0; head < tokens * heads; ++head) {
    const std::span key(keys + head * spec.head_dim, spec.head_dim);
    const std::span value(values + head * value_dim(spec), value_dim(spec));
    decode_key(layer_, rows.keys + head * (bytes.keys / heads),
               rows.key_scales + head * (bytes.key_scales / heads),
               rows.key_outliers + head * (bytes.key_outliers / heads), key.data());
    if (spec.values_in_keys) {
      std::ranges::copy(key.first(value.size()), value.begin());
    } else {
      decode_head(spec.storage.value, rows.values + head * (bytes.values / heads),
                  rows.value_scales + head * (bytes.value_scales / heads), value);
    }
  }
}

}  // namespace sinkwell::detail
