#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <span>
#include <string_view>

#include "arguments.h"

namespace sinkwell::python {

/// The memory of bytes, a bytearray, a memoryview or the like, which cannot be resized meanwhile.
class HeldBytes {
 public:
  HeldBytes(std::string_view name, nb::handle object, std::string_view expected) {
    require_plain(name, object);
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE) != 0) {
      refuse_object(name, object, expected);
    }
  }
  HeldBytes(const HeldBytes&) = delete;
  HeldBytes& operator=(const HeldBytes&) = delete;
  HeldBytes(HeldBytes&&) = delete;
  HeldBytes& operator=(HeldBytes&&) = delete;
  ~HeldBytes() { PyBuffer_Release(&view_); }

  [[nodiscard]] std::span<const std::byte> span() const {
    return {static_cast<const std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

}  // namespace sinkwell::python
