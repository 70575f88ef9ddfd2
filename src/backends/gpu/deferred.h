#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string_view>

#include "backends/gpu/backend.h"

namespace sinkwell::gpu {

/// A back end whose vendor's part is a module, which is loaded when the device is first asked for.
/// So the library starts on a machine that lacks the vendor's runtime.
class Deferred final : public Backend {
 public:
  /// `describer` must not need the module.
  Deferred(std::string_view device, const char* module, void (*describer)(Info&))
      : device_(device), module_(module), describe_(describer) {}

  [[nodiscard]] std::unique_ptr<PageStore> open_store(const CacheOptions& options,
                                                      ModelLayers layers) const override {
    return loaded().open_store(options, layers);
  }
  [[nodiscard]] std::unique_ptr<Replayer> open_replayer(const PageStore& pool, Index sequences,
                                                        Index tokens) const override {
    return loaded().open_replayer(pool, sequences, tokens);
  }
  void attend(const Batch& batch, const Launch& launch) const override {
    loaded().attend(batch, launch);
  }
  void store(const SlotStore& store, const Launch& launch) const override {
    loaded().store(store, launch);
  }
  void merge(const Merge& merge, const Launch& launch) const override {
    loaded().merge(merge, launch);
  }
  void describe(Info& info) const override { describe_(info); }
  [[nodiscard]] Finding take_finding() const override {
    const Backend* backend = loaded_;
    return backend != nullptr ? backend->take_finding() : Finding{};
  }

 private:
  /// Throws DeviceError, and tries again at the next call.
  [[nodiscard]] const Backend& loaded() const;

  std::string_view device_;
  const char* module_;
  void (*describe_)(Info&);
  mutable std::mutex loading_;
  mutable std::optional<GpuBackend> backend_;
  mutable std::atomic<const Backend*> loaded_ = nullptr;
};

}  // namespace sinkwell::gpu
