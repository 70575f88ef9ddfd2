#include "backends/cuda/backend.h"

#include "backends/cuda/calls.h"
#include "backends/cuda/device_store.h"

namespace sinkwell::cuda {
namespace {

Problem problem_of(const Batch& batch) {
  return {.rule = batch.layer.rule,
          .dim = static_cast<int>(batch.layer.spec.head_dim),
          .kv_heads = static_cast<int>(batch.layer.spec.kv_heads),
          .group = static_cast<int>(batch.group),
          .query = batch.query,
          .out = batch.out,
          .lse = batch.lse,
          .key = batch.key,
          .value = batch.value,
          .scale = static_cast<float>(batch.scale),
          .softcap = static_cast<float>(batch.softcap),
          .sinks = batch.sinks,
          .alibi_slopes = {batch.alibi_slopes, DType::f32, {1, batch.query.shape[1]}, {0, 1}}};
}

class CudaBackend final : public Backend {
 public:
  [[nodiscard]] std::unique_ptr<PageStore> open_store(const CacheOptions& options) const override {
    return std::make_unique<DeviceStore>(options);
  }

  void attend(const Batch& batch, const Launch& launch) const override {
    if (launch.poll != nullptr && *launch.poll) (*launch.poll)();
    if (batch.arrays == nullptr) {
      attend_step(batch, problem_of(batch), launch);
    } else {
      attend_arrays(batch, problem_of(batch), launch);
    }
  }

  void store(const SlotStore& store, const Launch& launch) const override {
    store_in_slots(store, launch);
  }

  [[nodiscard]] Finding take_finding() const override { return take_report(); }
};

}  // namespace

const Backend& backend() {
  static constexpr CudaBackend kBackend;
  return kBackend;
}

}  // namespace sinkwell::cuda
