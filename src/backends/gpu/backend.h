#pragma once

#include "backends/gpu/runtime.h"
#include "core/backend.h"

namespace sinkwell::gpu {

/// The back end of any vendor's GPUs.
class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(const Runtime& runtime) noexcept : runtime_(runtime) {}

  [[nodiscard]] std::unique_ptr<PageStore> open_store(const CacheOptions& options,
                                                      ModelLayers layers) const override;
  [[nodiscard]] std::unique_ptr<Replayer> open_replayer(const PageStore& pool, Index sequences,
                                                        Index tokens) const override;
  void attend(const Batch& batch, const Launch& launch) const override;
  void store(const SlotStore& store, const Launch& launch) const override;
  void merge(const Merge& merge, const Launch& launch) const override;
  [[nodiscard]] Finding take_finding() const override;
  void describe(Info& info) const override { runtime_.describe(info); }

 private:
  const Runtime& runtime_;
};

}  // namespace sinkwell::gpu
