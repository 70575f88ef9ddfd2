#include "backends/slab_allocator.h"

#include <cstdint>
#include <iterator>
#include <utility>

#include "core/refusal.h"

namespace sinkwell {
namespace {

class SuppliedAllocator final : public SlabAllocator {
 public:
  SuppliedAllocator(PageAllocator supplied, Index alignment)
      : supplied_(std::move(supplied)), alignment_(alignment) {}

  std::span<std::byte> allocate(Index bytes) override {
    auto* memory = static_cast<std::byte*>(supplied_.allocate(bytes, alignment_));
    if (memory == nullptr) return {};
    const std::span slab(memory, static_cast<std::size_t>(bytes));
    if (const auto skew = reinterpret_cast<std::uintptr_t>(memory) % alignment_; skew != 0) {
      deallocate(slab);
      refuse("The cache's allocator gave an address that is ", skew, " past a multiple of ",
             alignment_, ". Have it keep to the alignment that it is given.");
    }
    return slab;
  }

  void deallocate(std::span<std::byte> slab) noexcept override {
    try {
      supplied_.deallocate(slab.data(), std::ssize(slab));
    } catch (...) {  // NOLINT(bugprone-empty-catch): the memory is the host's again either way
    }
  }

 private:
  PageAllocator supplied_;
  Index alignment_;
};

}  // namespace

std::unique_ptr<SlabAllocator> checked_allocator(const PageAllocator& supplied, Index alignment) {
  if (!supplied.allocate || !supplied.deallocate) {
    refuse("Cache: the allocator has no ", supplied.allocate ? "deallocate" : "allocate",
           ". Give both allocate and deallocate.");
  }
  return std::make_unique<SuppliedAllocator>(supplied, alignment);
}

}  // namespace sinkwell
