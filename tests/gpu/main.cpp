#include <gtest/gtest.h>

#include <iostream>

#include "driver.h"
#include "on_device.h"

namespace sinkwell::test {
namespace {

template <class Args>
void attend_on_copies(const Args& args) {
  OnDevice device;
  const Args moved = device.moved(args);
  attention(moved);
  device.read(moved.out, args.out);
  if (args.lse && moved.lse) device.read(moved.lse->data(), std::as_writable_bytes(*args.lse));
}

}  // namespace

AttentionArgs OnDevice::moved(const AttentionArgs& args) {
  AttentionArgs moved = args;
  moved.query = copy_of(args.query);
  moved.out = copy_of(args.out);
  for (auto* tensor : {&moved.key, &moved.value}) {
    if (*tensor) *tensor = copy_of(**tensor);
  }
  for (auto* numbers : {&moved.sinks, &moved.alibi_slopes}) {
    if (*numbers) *numbers = std::span(copy_of(**numbers), (*numbers)->size());
  }
  if (args.lse) moved.lse = std::span(copy_of<float>(*args.lse), args.lse->size());
  moved.stream = stream_;
  return moved;
}

borrowed::AttentionArgs OnDevice::moved(const borrowed::AttentionArgs& args) {
  borrowed::AttentionArgs moved = args;
  entries_.assign(args.entries.begin(), args.entries.end());
  for (borrowed::Entry& entry : entries_) {
    if (entry.mask) entry.mask = copy_of(*entry.mask);
  }
  moved.entries = entries_;
  moved.query = copy_of(args.query);
  moved.key_pages = copy_of(args.key_pages);
  moved.value_pages = copy_of(args.value_pages);
  moved.out = copy_of(args.out);
  if (args.value_query) moved.value_query = copy_of(*args.value_query);
  if (args.sinks) moved.sinks = std::span(copy_of(*args.sinks), args.sinks->size());
  if (args.lse) moved.lse = std::span(copy_of<float>(*args.lse), args.lse->size());
  moved.on_gpu = on_gpu();
  return moved;
}

borrowed::OnGpu OnDevice::on_gpu() {
  return {[this](Index bytes) { return allocate(bytes); }, stream_, tested_device()};
}

// Each call has a stream of its own, so every case also tests the order between streams.
void attend_from_host(const AttentionArgs& args) { attend_on_copies(args); }
void attend_borrowed_from_host(const borrowed::AttentionArgs& args) { attend_on_copies(args); }

void store_from_host(Step& step, const Step::StoreArgs& args) {
  OnDevice device;
  Step::StoreArgs moved = args;
  moved.key = device.copy_of(args.key);
  if (args.value) moved.value = device.copy_of(*args.value);
  moved.stream = device.stream();
  step.store(moved);
  device.wait();
}

}  // namespace sinkwell::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  try {
    const sinkwell::Cache cache({std::nullopt}, {.device = sinkwell::test::tested_device()});
  } catch (const sinkwell::DeviceError& error) {
    std::cerr << "There is no device to test on. " << error.what() << '\n';
    return 1;
  }
  return RUN_ALL_TESTS();
}
