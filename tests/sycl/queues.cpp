#include <future>
#include <sycl/sycl.hpp>

#include "vendor.h"

namespace sinkwell::test {
namespace {

sycl::queue& own(Stream queue) { return *static_cast<sycl::queue*>(queue); }

}  // namespace

Stream new_queue(bool in_order, bool is_apart) {
  static const sycl::device kDevice = sycl::device().get_platform().get_devices().front();
  const sycl::context context =
      is_apart ? sycl::context(kDevice) : kDevice.get_platform().khr_get_default_context();
  if (in_order) return new sycl::queue(context, kDevice, sycl::property::queue::in_order());
  return new sycl::queue(context, kDevice);
}

void delete_queue(Stream queue) { delete &own(queue); }
void wait_for(Stream queue) { own(queue).wait_and_throw(); }
bool is_on_a_cpu(Stream queue) { return own(queue).get_device().is_cpu(); }

void* allocate_on(Stream queue, std::size_t bytes) {
  return sycl::aligned_alloc_device(256, bytes, own(queue));
}
void free_on(Stream queue, void* memory) { sycl::free(memory, own(queue)); }

void copy_on(Stream queue, void* to, const void* from, std::size_t bytes) {
  own(queue).memcpy(to, from, bytes, own(queue).ext_oneapi_submit_barrier()).wait_and_throw();
}

void hold_up(Stream queue, const std::function<void()>& meanwhile) {
  std::promise<void> go;
  own(queue).submit([gate = go.get_future().share()](sycl::handler& handler) {
    handler.host_task([gate] { gate.wait(); });
  });
  meanwhile();
}

}  // namespace sinkwell::test
