#include "backends/cpu/backend.h"

#include <optional>
#include <string>

#include "backends/cpu/host_store.h"
#include "backends/cpu/kernel.h"
#include "backends/cpu/read_arrays.h"
#include "backends/cpu/run.h"
#include "backends/cpu/slot_writer.h"
#include "core/parallel.h"
#include "core/refusal.h"
#include "core/thread_count.h"

namespace sinkwell::cpu {
namespace {

/// What a caller's keys or values are packed as. It holds each of them exactly. Both 16-bit types
/// would hold fp8, but a bf16 dot would round queries of any other type.
Storage storage_for(DType dtype, DType queries) {
  if (is_block(dtype)) return dtype == DType::q8_0 ? Storage::int8 : Storage::int4;
  if (dtype == DType::f32) return Storage::f32;
  return (value_bytes(dtype) == 1 ? queries : dtype) == DType::bf16 ? Storage::bf16 : Storage::f16;
}

/// That of the pages, or that into which a caller's tiles are packed.
PageFormat format_of(const Batch& batch) {
  const PanelOrder order = chosen_isa().kernel->order;
  if (batch.caller == nullptr) return {batch.layer.spec, order, batch.layer.outliers.words};
  const CallerKeys& caller = *batch.caller;
  // A query and its value query are joined in float32, each times its own scale.
  const DType queries = caller.value_query ? DType::f32 : batch.query.dtype;
  Layer packed = batch.layer.spec;
  packed.storage = {storage_for(caller.key_pages.dtype, queries),
                    storage_for(caller.value_pages.dtype, queries)};
  PageFormat format(packed, order, 0);
  // A caller's codes come as they are, without the mixing of a cache's.
  format.key_channels.block = 1;
  format.value_channels.block = 1;
  return format;
}

void attend_views(const Batch& batch, const Launch& launch) {
  if (batch.pool != nullptr) batch.pool->require_healthy();
  const Problem problem{batch, format_of(batch)};
  Run run(problem, *launch.threads);
  std::optional<SlotWriter> writer;
  if (batch.caller != nullptr && batch.caller->store != nullptr) {
    writer.emplace(*batch.caller->store,
                   launch.store_threads == nullptr ? *launch.threads : *launch.store_threads);
  }
  if (launch.on_planned != nullptr) (*launch.on_planned)();
  if (writer) writer->write();
  run.execute(launch.poll);
}

class CpuBackend final : public HostBackend {
 public:
  [[nodiscard]] std::unique_ptr<PageStore> open_store(const CacheOptions& options,
                                                      ModelLayers /*layers*/) const override {
    if (options.device_index) refuse("Cache: device_index is given, but is only for a GPU.");
    return std::make_unique<HostStore>(options);
  }

  void attend(const Batch& batch, const Launch& launch) const override {
    if (batch.arrays == nullptr) {
      attend_views(batch, launch);
    } else {
      attend_views(ReadArrays(batch, *launch.threads).batch(), launch);
    }
  }

  void store(const SlotStore& store, const Launch& launch) const override {
    SlotWriter(store, *launch.threads).write();
  }

  [[nodiscard]] Index page_bytes(const CheckedLayer& layer) const override {
    return PageFormat(layer.spec, PanelOrder::strips, layer.outliers.words).bytes;
  }

  [[nodiscard]] std::array<std::uint64_t, 2> page_layout() const override {
    return {kPageLayout, static_cast<std::uint64_t>(chosen_isa().kernel->order)};
  }

  void reserve(const Batch& batch, Index tokens, Index pages,
               const Threads& threads) const override {
    Run::reserve({batch, format_of(batch)}, tokens, pages, threads);
  }

  void merge(const Merge& merge, const Launch& launch) const override {
    const Threads& threads = *launch.threads;
    const Kernel& kernel = *chosen_isa().kernel;
    const auto [tokens, heads, dim] = merge.out.shape;
    const double elements =
        static_cast<double>(merge.parts.size()) * static_cast<double>(tokens * heads * dim);
    parallel_for(
        heads == 0 ? 0 : tokens, threads_to_move(elements, thread_count(threads)),
        [&](Index token, int /*worker*/) { kernel.merge_parts(merge, token); }, threads.pool);
  }

  [[nodiscard]] detail::MaskTiles::Scan mask_scan() const override {
    return chosen_isa().kernel->scan_mask;
  }

  void describe(Info& info) const override {
    info.isa = chosen_isa().name;
    for (const Isa& isa : all_isas()) {
      if (isa.runs) info.isas.emplace_back(isa.name);
    }
  }
};

}  // namespace

const HostBackend& backend() {
  static constexpr CpuBackend kBackend;
  return kBackend;
}

}  // namespace sinkwell::cpu
