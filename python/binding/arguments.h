#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Python objects to C++ values. Arguments arrive as plain objects so that a wrong one gets an
// ArgumentError that names it, and not a list of overloads.
namespace sinkwell::python {

namespace nb = nanobind;

/// "`name` is <the object>, but must be `expected`."
[[noreturn]] void refuse_object(std::string_view name, nb::handle given, std::string_view expected);

std::int64_t to_integer(std::string_view name, nb::handle object);
double to_number(std::string_view name, nb::handle object);
bool to_flag(std::string_view name, nb::handle object);
/// Empty unless the object is a string.
std::string_view text_of(nb::handle object);

/// None, or what `convert` makes of the object.
template <class Convert>
auto unless_none(Convert convert, std::string_view name, nb::handle object) {
  return object.is_none() ? std::nullopt : std::optional(convert(name, object));
}

/// An instance of a bound class.
template <class Bound>
Bound& to_instance(std::string_view name, nb::handle object, std::string_view expected) {
  if (!nb::isinstance<Bound>(object) || !nb::inst_ready(object)) {
    refuse_object(name, object, expected);
  }
  return *nb::inst_ptr<Bound>(object);
}

}  // namespace sinkwell::python
