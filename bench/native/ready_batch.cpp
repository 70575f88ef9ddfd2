#include "ready_batch.h"

#include <cmath>
#include <iterator>
#include <vector>

#include "core/backend.h"

namespace sinkwell::bench {

void run_ready_batch(const ConstTensor& query, const borrowed::ConstPages& keys,
                     const borrowed::ConstPages& values, std::span<const std::int32_t> lengths,
                     std::span<const std::int32_t> table, const Tensor& out, Index calls) {
  const auto [sequences, heads, dim] = query.shape;
  std::vector<SequenceView> views;
  views.reserve(lengths.size());
  for (Index i = 0; i < sequences; ++i) {
    views.push_back({.places = {lengths[i] - 1, lengths[i]},
                     .first_token = i,
                     .keys = {0, lengths[i]},
                     .page_table = &table[i * std::ssize(table) / sequences]});
  }
  const CheckedLayer layer({.kv_heads = keys.shape[2], .head_dim = dim});
  const CallerKeys caller{keys, values};
  const Batch batch{.layer = layer,
                    .group = heads / keys.shape[2],
                    .query = query,
                    .out = out,
                    .scale = 1 / std::sqrt(static_cast<double>(dim)),
                    .sequences = views,
                    .caller = &caller};
  const Threads threads;
  for (Index call = 0; call < calls; ++call) host_backend().attend(batch, {.threads = &threads});
}

}  // namespace sinkwell::bench
