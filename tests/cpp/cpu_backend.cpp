#include "backend.h"
#include "driver.h"

namespace sinkwell::test {

Device tested_device() { return Device::cpu; }
std::vector<Storage> tested_storages() { return {kStorages.begin(), kStorages.end()}; }
Layer fitted(Layer layer) { return layer; }
bool rounds_weights(StoragePair storage) {
  return storage.value == Storage::bf16 && multiplies_bf16();
}
void attend_from_host(const AttentionArgs& args) { attention(args); }
void store_from_host(Step& step, const Step::StoreArgs& args) { step.store(args); }
void attend_borrowed_from_host(const borrowed::AttentionArgs& args) { borrowed::attention(args); }
double bound_for_borrowed(DType pages) { return pages == DType::bf16 ? 2e-2 : 2e-4; }

}  // namespace sinkwell::test
