#include "torch_allocator.h"

#include <cstdint>
#include <memory>

#include "arguments.h"
#include "sinkwell/error.h"

namespace sinkwell::python {
namespace {

/// Each function is one of PyTorch's stable C interface, and returns 0 on success.
class TorchMemory {
 public:
  explicit TorchMemory(nb::handle given)
      : device_index_(nb::cast<std::int32_t>(given.attr("device_index"))) {
    const auto find = [&]<class Function>(const char* name, Function& function) {
      function = reinterpret_cast<Function>(to_address(given.attr(name)));
    };
    find("enter_device", enter_device_);
    find("leave_device", leave_device_);
    find("allocate", allocate_);
    find("free", free_);
    find("get_stream", get_stream_);
  }

  // PyTorch's current device need not be the runtime's.
  [[nodiscard]] void* allocate(std::int64_t bytes) const {
    void* entered = nullptr;
    if (enter_device_(device_index_, &entered) != 0) refuse_device();
    const std::unique_ptr<void, decltype(leave_device_)> guard(entered, leave_device_);
    void* memory = nullptr;
    return allocate_(static_cast<std::uint64_t>(bytes), &memory) == 0 ? memory : nullptr;
  }

  void deallocate(void* memory) const { free_(memory); }

  [[nodiscard]] void* stream() const {
    void* current = nullptr;
    if (get_stream_(device_index_, &current) != 0) refuse_device();
    return current;
  }

 private:
  [[noreturn]] static void refuse_device() {
    throw DeviceError("PyTorch cannot use the cache's device.");
  }

  std::int32_t device_index_;
  std::int32_t (*enter_device_)(std::int32_t device_index, void** guard) = nullptr;
  std::int32_t (*leave_device_)(void* guard) = nullptr;
  std::int32_t (*allocate_)(std::uint64_t bytes, void** memory) = nullptr;
  std::int32_t (*free_)(void* memory) = nullptr;
  std::int32_t (*get_stream_)(std::int32_t device_index, void** stream) = nullptr;
};

}  // namespace

PageAllocator torch_allocator(nb::handle memory) {
  const TorchMemory own(memory);
  return {.allocate = [own](std::int64_t bytes,
                            std::int64_t /*alignment*/) { return own.allocate(bytes); },
          .deallocate = [own](void* first, std::int64_t /*bytes*/) { own.deallocate(first); },
          .stream = [own] { return own.stream(); }};
}

}  // namespace sinkwell::python
