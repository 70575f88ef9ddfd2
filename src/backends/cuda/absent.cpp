// The back end of a build without SINKWELL_CUDA.
#include "backends/cuda/backend.h"
#include "core/refusal.h"

namespace sinkwell::cuda {
namespace {

[[noreturn]] void refuse_device() {
  refuse<DeviceError>("The device is 'cuda', but this build has only 'cpu'. Build with ",
                      "-DSINKWELL_CUDA=ON, or pip install . -C cmake.define.SINKWELL_CUDA=ON.");
}

class Absent final : public Backend {
 public:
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
};

}  // namespace

const Backend& backend() {
  static constexpr Absent kBackend;
  return kBackend;
}

}  // namespace sinkwell::cuda
