#include "backend.h"
#include "driver.h"

namespace sinkwell::test {

Device tested_device() { return Device::cpu; }
std::vector<Storage> tested_storages() { return {kStorages.begin(), kStorages.end()}; }
Layer fitted(Layer layer) { return layer; }
bool rounds_weights(Storage values) { return values == Storage::bf16 && multiplies_bf16(); }
void attend_from_host(const AttentionArgs& args) { attention(args); }

}  // namespace sinkwell::test
