#include "torch_allocator.h"

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <utility>

#include "arguments.h"
#include "sinkwell/error.h"

namespace sinkwell::python {
namespace {

/// Each function is one of PyTorch's stable C interface, and returns 0 on success.
class TorchMemory {
 public:
  explicit TorchMemory(nb::handle given)
      : device_type_(nb::cast<std::int32_t>(given.attr("device_type"))),
        device_index_(nb::cast<std::int32_t>(given.attr("device_index"))),
        uint8_(nb::cast<std::int32_t>(given.attr("uint8"))) {
    const auto find = [&]<class Function>(const char* name, Function& function) {
      function = reinterpret_cast<Function>(to_address(given.attr(name)));
    };
    find("empty_strided", empty_strided_);
    find("get_data_ptr", get_data_ptr_);
    find("delete_tensor", delete_tensor_);
    find("get_stream", get_stream_);
  }

  // PyTorch promises no alignment.
  void* allocate(std::int64_t bytes, std::int64_t alignment) {
    const std::int64_t size = bytes + alignment;
    const std::int64_t stride = 1;
    void* made = nullptr;
    if (empty_strided_(1, &size, &stride, uint8_, device_type_, device_index_, &made) != 0)
      return nullptr;
    Held tensor(made, delete_tensor_);
    void* memory = nullptr;
    if (get_data_ptr_(made, &memory) != 0) return nullptr;
    auto room = static_cast<std::size_t>(size);
    std::align(static_cast<std::size_t>(alignment), static_cast<std::size_t>(bytes), memory, room);
    tensors_.emplace(memory, std::move(tensor));
    return memory;
  }

  void deallocate(void* memory) { tensors_.erase(memory); }

  [[nodiscard]] void* stream() const {
    void* current = nullptr;
    if (get_stream_(device_index_, &current) != 0)
      throw DeviceError("PyTorch has no stream on the cache's device.");
    return current;
  }

 private:
  using Held = std::unique_ptr<void, std::int32_t (*)(void*)>;

  std::int32_t device_type_;
  std::int32_t device_index_;
  std::int32_t uint8_;
  std::int32_t (*empty_strided_)(std::int64_t rank, const std::int64_t* sizes,
                                 const std::int64_t* strides, std::int32_t dtype,
                                 std::int32_t device_type, std::int32_t device_index,
                                 void** tensor) = nullptr;
  std::int32_t (*get_data_ptr_)(void* tensor, void** data) = nullptr;
  std::int32_t (*delete_tensor_)(void* tensor) = nullptr;
  std::int32_t (*get_stream_)(std::int32_t device_index, void** stream) = nullptr;
  std::unordered_map<void*, Held> tensors_;
};

}  // namespace

PageAllocator torch_allocator(nb::handle memory) {
  const auto own = std::make_shared<TorchMemory>(memory);
  return {.allocate = [own](std::int64_t bytes,
                            std::int64_t alignment) { return own->allocate(bytes, alignment); },
          .deallocate = [own](void* first, std::int64_t /*bytes*/) { own->deallocate(first); },
          .stream = [own] { return own->stream(); }};
}

}  // namespace sinkwell::python
