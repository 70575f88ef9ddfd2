#pragma once

#include <string_view>

#include "core/backend.h"
#include "core/refusal.h"

namespace sinkwell::gpu {

/// Stands in for a back end that has not been built, and refuses all work.
class Absent final : public Backend {
 public:
  constexpr Absent(std::string_view device, std::string_view option)
      : device_(device), option_(option) {}

  [[nodiscard]] std::unique_ptr<PageStore> open_store(const CacheOptions& /*options*/,
                                                      ModelLayers /*layers*/) const override {
    refuse_device();
  }
  void attend(const Batch& /*batch*/, const Launch& /*launch*/) const override { refuse_device(); }
  void store(const SlotStore& /*store*/, const Launch& /*launch*/) const override {
    refuse_device();
  }
  void merge(const Merge& /*merge*/, const Launch& /*launch*/) const override { refuse_device(); }
  void describe(Info& /*info*/) const override {}

 private:
  [[noreturn]] void refuse_device() const {
    refuse<DeviceError>("The device is '", device_,
                        "', but this build does not have it. Build with -D", option_,
                        "=ON, or pip install . -C cmake.define.", option_, "=ON.");
  }

  std::string_view device_;
  std::string_view option_;
};

}  // namespace sinkwell::gpu
