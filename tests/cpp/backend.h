#pragma once

#include <vector>

#include "token.h"

// What the cases that every back end shares need to know of the one that a program tests.
namespace sinkwell::test {

Device tested_device();
std::vector<Storage> tested_storages();
/// The nearest layer that the back end has.
Layer fitted(Layer layer);
/// Whether the softmax's weights are rounded to the values' 16 bits.
bool rounds_weights(Storage values);
/// `attention` with everything in the host's memory, done when it returns.
void attend_from_host(const AttentionArgs& args);

}  // namespace sinkwell::test
