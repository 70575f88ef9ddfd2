#pragma once

#include <cstddef>
#include <functional>

// The tests' own use of SYCL, as a host would make it. Only queues.cpp needs a SYCL compiler.
namespace sinkwell::test {

/// A `sycl::queue*`.
using Stream = void*;

/// On the device that sinkwell takes for xpu:0, and in its default context unless `is_apart`.
Stream new_queue(bool in_order, bool is_apart = false);
void delete_queue(Stream queue);
void wait_for(Stream queue);
bool is_on_a_cpu(Stream queue);

void* allocate_on(Stream queue, std::size_t bytes);
void free_on(Stream queue, void* memory);
/// After the queue's earlier work, and done when it returns.
void copy_on(Stream queue, void* to, const void* from, std::size_t bytes);

/// Keeps the queue's later work from starting while `meanwhile` runs.
void hold_up(Stream queue, const std::function<void()>& meanwhile);

}  // namespace sinkwell::test
