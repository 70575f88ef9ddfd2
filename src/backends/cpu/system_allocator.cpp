#include "backends/cpu/system_allocator.h"

#include <sys/mman.h>
#include <unistd.h>

#include <iterator>
#include <memory>
#include <new>

#include "backends/cpu/page_format.h"

namespace sinkwell::cpu {
namespace {

constexpr Index kHugePage = Index{2} << 20;

Index alignment_of(Index bytes) { return bytes < kHugePage ? kCacheLine : kHugePage; }

}  // namespace

std::span<std::byte> SystemAllocator::allocate(Index bytes) {
  const Index alignment = alignment_of(bytes);
  const auto size =
      static_cast<std::size_t>(bytes < kHugePage ? bytes : round_up(bytes, kHugePage));
  void* memory = nullptr;
  try {
    memory = ::operator new(size, static_cast<std::align_val_t>(alignment));
  } catch (const std::bad_alloc&) {
    return {};
  }
#ifdef MADV_HUGEPAGE
  // Decode reads each byte once, so with small pages it would also miss the TLB every 4 KiB.
  if (alignment == kHugePage) madvise(memory, size, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(memory), size};
}

void SystemAllocator::deallocate(std::span<std::byte> slab) noexcept {
  ::operator delete(slab.data(), static_cast<std::align_val_t>(alignment_of(std::ssize(slab))));
}

void SystemAllocator::discard(std::span<std::byte> part) noexcept {
  static const auto kUnit = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* memory = part.data();
  std::size_t size = part.size();
  if (std::align(kUnit, kUnit, memory, size) != nullptr) {
    madvise(memory, size / kUnit * kUnit, MADV_DONTNEED);
  }
}

}  // namespace sinkwell::cpu
