#pragma once

#include <vector>

#include "token.h"

// What the cases that every back end shares need to know of the one that a program tests.
namespace sinkwell::test {

Device tested_device();
std::vector<Storage> tested_storages();
/// The nearest layer that the kernel under test has.
Layer fitted(Layer layer);
/// Whether the softmax's weights are rounded to the values' 16 bits.
bool rounds_weights(StoragePair storage);
/// `attention` with everything in the host's memory, done when it returns.
void attend_from_host(const AttentionArgs& args);
void store_from_host(Step& step, const Step::StoreArgs& args);
void attend_borrowed_from_host(const borrowed::AttentionArgs& args);
/// The largest error in an element that the rounding of weights leaves, over pages of this type.
double bound_for_borrowed(DType pages);

}  // namespace sinkwell::test
