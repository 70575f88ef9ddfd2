#include "backends/gpu/backend.h"

#include "backends/gpu/calls.h"
#include "backends/gpu/device_store.h"
#include "core/refusal.h"

namespace sinkwell::gpu {
namespace {

Steps& steps_of(const PageStore& pool) { return static_cast<const DeviceStore&>(pool).steps(); }

}  // namespace

std::unique_ptr<PageStore> GpuBackend::open_store(const CacheOptions& options,
                                                  ModelLayers layers) const {
  if (options.page_folder) refuse("Cache: page_folder is given, but is only for the cpu.");
  const int device = runtime_.checked_device(options.device_index);
  return std::make_unique<DeviceStore>(std::make_shared<Queue>(runtime_, device), options, layers);
}

std::unique_ptr<Replayer> GpuBackend::open_replayer(const PageStore& pool, Index sequences,
                                                    Index tokens) const {
  if (!runtime_.has_graphs()) return nullptr;
  return steps_of(pool).open_replayer(sequences, tokens);
}

void GpuBackend::attend(const Batch& batch, const Launch& launch) const {
  if (launch.poll != nullptr && *launch.poll) (*launch.poll)();
  if (batch.pool != nullptr) {
    steps_of(*batch.pool).attend(batch, launch.stream);
  } else if (batch.arrays != nullptr) {
    attend_arrays(runtime_, batch, launch);
  } else {
    attend_entries(runtime_, batch, launch);
  }
}

void GpuBackend::store(const SlotStore& store, const Launch& launch) const {
  (store.has_slots_on_device ? store_in_device_slots : store_in_host_slots)(runtime_, store,
                                                                            launch);
}

void GpuBackend::merge(const Merge& merge, const Launch& launch) const {
  join_parts(runtime_, merge, launch);
}

Finding GpuBackend::take_finding() const { return runtime_.take_report(); }

}  // namespace sinkwell::gpu
