#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Python objects to C++ values. Arguments arrive as plain objects so that a wrong one gets an
// ArgumentError that names it, and not a list of overloads.
namespace sinkwell::python {

namespace nb = nanobind;

/// "`name` is <the object>, but must be `expected`."
[[noreturn]] void refuse_object(std::string_view name, nb::handle given, std::string_view expected);

std::int64_t to_integer(std::string_view name, nb::handle object);
double to_number(std::string_view name, nb::handle object);
bool to_flag(std::string_view name, nb::handle object);
std::string to_text(std::string_view name, nb::handle object);
/// An array or a tensor as Python's own numbers and lists, and anything else as it is.
nb::object to_plain(nb::handle object);
/// Empty unless the object is a string.
std::string_view text_of(nb::handle object);

/// None, or what `convert` makes of the object.
template <class Convert>
auto unless_none(Convert convert, std::string_view name, nb::handle object) {
  return object.is_none() ? std::nullopt : std::optional(convert(name, object));
}

/// What `convert` makes of each item of a list, an array or a tensor.
template <class Convert>
auto to_list(Convert convert, std::string_view name, nb::handle object, std::string_view expected) {
  const nb::object items = to_plain(object);
  // A dict or a set would iterate too, but not in an order that the caller chose.
  if (!nb::isinstance<nb::iterable>(items) || nb::isinstance<nb::dict>(items) ||
      PyAnySet_Check(items.ptr())) {
    refuse_object(name, object, expected);
  }
  const std::string item_name = std::string(name) + ": an item";
  std::vector<decltype(convert(name, object))> list;
  for (const nb::handle item : items) list.push_back(convert(item_name, item));
  return list;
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
