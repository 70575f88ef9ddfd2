// What the tests of every GPU need of SYCL.
#include <stdexcept>

#include "driver.h"
#include "on_device.h"

namespace sinkwell::test {

// Every third queue keeps no order, as those of dpctl do not.
OnDevice::OnDevice() {
  static int made = 0;
  stream_ = new_queue(++made % 3 != 0);
}

OnDevice::~OnDevice() {
  wait();
  for (void* memory : memory_) free_on(stream_, memory);
  delete_queue(stream_);
}

void OnDevice::wait() const { wait_for(stream_); }

void* OnDevice::allocate(std::size_t bytes) {
  return bytes == 0 ? nullptr : memory_.emplace_back(allocate_on(stream_, bytes));
}

void OnDevice::write(const void* to, std::span<const std::byte> bytes) const {
  if (!bytes.empty()) copy_on(stream_, const_cast<void*>(to), bytes.data(), bytes.size());
}

void OnDevice::read(const void* from, std::span<std::byte> bytes) const {
  if (!bytes.empty()) copy_on(stream_, bytes.data(), from, bytes.size());
}

std::function<void()> OnDevice::capture(const std::function<void()>& /*work*/) const {
  throw std::logic_error("xpu has no graphs");
}

bool has_graphs() { return false; }
bool reads_host_memory() { return is_on_a_cpu(OnDevice().stream()); }

Device tested_device() { return Device::xpu; }
std::vector<Storage> tested_storages() { return {kStorages.begin(), kStorages.end()}; }
Layer fitted(Layer layer) { return layer; }
bool rounds_weights(StoragePair /*storage*/) { return false; }
double bound_for_borrowed(DType /*pages*/) { return 2e-4; }

}  // namespace sinkwell::test
