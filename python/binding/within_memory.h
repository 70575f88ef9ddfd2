#pragma once

#include <nanobind/nanobind.h>

#include <new>
#include <string>
#include <string_view>

#include "sinkwell/error.h"

namespace sinkwell::python {

/// Runs `make`, whose memory grows with an argument, and raises no MemoryError. A translator would
/// do that for every other module that shares nanobind's state too.
template <class Make>
auto within_memory(std::string_view name, const Make& make) {
  const auto refusal = [name] {
    return CapacityError(std::string(name) + ": memory ran out. Free some, or ask for less.", 0);
  };
  try {
    return make();
  } catch (const std::bad_alloc&) {
    throw refusal();
  } catch (const nanobind::python_error& error) {
    if (error.matches(PyExc_MemoryError)) throw refusal();
    throw;
  }
}

}  // namespace sinkwell::python
