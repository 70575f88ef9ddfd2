#pragma once

#include <cstddef>
#include <memory>
#include <new>

#include "core/range.h"

namespace sinkwell::cpu {

/// Uninitialised bytes with a given alignment.
class AlignedBuffer {
 public:
  AlignedBuffer() = default;
  AlignedBuffer(Index bytes, Index alignment)
      : data_(static_cast<std::byte*>(::operator new(static_cast<std::size_t>(bytes),
                                                     static_cast<std::align_val_t>(alignment))),
              Delete{static_cast<std::align_val_t>(alignment)}),
        size_(bytes) {}

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] Index size() const { return data_ ? size_ : 0; }

 private:
  struct Delete {
    std::align_val_t alignment;
    void operator()(std::byte* data) const { ::operator delete(data, alignment); }
  };

  std::unique_ptr<std::byte, Delete> data_{nullptr, Delete{}};
  Index size_ = 0;
};

}  // namespace sinkwell::cpu
