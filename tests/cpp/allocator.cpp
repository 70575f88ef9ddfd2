#include "allocator.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

using sinkwell::test::Allocator;

[[gnu::noinline]] void* take(std::size_t bytes, std::size_t alignment) {
  const std::int64_t request = Allocator::requests++;
  void* memory = nullptr;
  if ((request >= Allocator::first_failure && request <= Allocator::last_failure) ||
      posix_memalign(&memory, alignment, std::max<std::size_t>(bytes, 1)) != 0) {
    throw std::bad_alloc();
  }
  ++Allocator::live;
  return memory;
}

[[gnu::noinline]] void release(void* memory) {
  if (memory != nullptr) --Allocator::live;
  std::free(memory);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the library's are reserved
void* operator new(std::size_t bytes) { return take(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return take(bytes, static_cast<std::size_t>(alignment));
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { release(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
