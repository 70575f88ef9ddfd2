#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sinkwell/device.h"
#include "sinkwell/error.h"

// Python objects to C++ values. Arguments arrive as plain objects so that a wrong one gets an
// ArgumentError that names it, and not a list of overloads.
namespace sinkwell::python {

namespace nb = nanobind;

/// A short repr.
std::string shown(nb::handle object);
/// The values go into the text's braces, as in Python's `str.format`.
template <class Refusal = ArgumentError, class... Values>
[[noreturn]] void refuse(const char* text, const Values&... values) {
  throw Refusal(nb::str(text).format(values...).c_str());
}
/// "`name` is <the object>, but must be `expected`."
[[noreturn]] void refuse_object(std::string_view name, nb::handle given, std::string_view expected);

/// Refuses an array or a tensor whose memory is not its value, such as a masked one.
void require_plain(std::string_view name, nb::handle object);

std::int64_t to_integer(std::string_view name, nb::handle object);
double to_number(std::string_view name, nb::handle object);
bool to_flag(std::string_view name, nb::handle object);
std::string to_text(std::string_view name, nb::handle object);
/// Whether it is a str, or an object such as a Path.
bool is_path(nb::handle object);
/// As the system spells it.
std::string to_path(std::string_view name, nb::handle object);
/// From the integer that PyTorch has for a stream, or for device memory.
void* to_address(nb::handle integer);

struct GpuStream {
  Device device;
  void* address;
};
/// From what a `stream_of` in the package returns: a device's name and a stream's address.
GpuStream to_stream(nb::handle pair);
/// Empty unless the object is a string.
std::string_view text_of(nb::handle object);

/// None, or what `convert` makes of the object.
template <class Convert>
auto unless_none(Convert convert, std::string_view name, nb::handle object) {
  return object.is_none() ? std::nullopt : std::optional(convert(name, object));
}

/// The most items of a list that has no limit of its own. An iterator may be endless.
inline constexpr std::int64_t kMaxItems = std::int64_t{1} << 24;
inline constexpr std::int64_t kMaxLayers = 65536;
inline constexpr std::int64_t kMaxPairs = std::int64_t{1} << 20;

using VisitItem = std::function<void(nb::handle)>;
/// Visits each item of an iterable, an array or a tensor, of which there may be `most`.
void for_each_item(std::string_view name, nb::handle object, std::string_view expected,
                   std::int64_t most, const VisitItem& visit);

/// What `convert` makes of each of those items.
template <class Convert>
auto to_list(Convert convert, std::string_view name, nb::handle object, std::string_view expected,
             std::int64_t most = kMaxItems) {
  const std::string item_name = std::string(name) + ": an item";
  std::vector<decltype(convert(name, object))> list;
  for_each_item(name, object, expected, most,
                [&](nb::handle item) { list.push_back(convert(item_name, item)); });
  return list;
}

/// The keys and values of a mapping, which stay alive whatever becomes of it.
using Pairs = std::vector<std::pair<nb::object, nb::object>>;
Pairs to_pairs(std::string_view name, nb::handle object, std::string_view expected);

/// Whether it is an array or a tensor with an axis. One of a single element also passes for a
/// number.
bool has_axes(nb::handle object);

/// An instance of a bound class.
template <class Bound>
Bound& to_instance(std::string_view name, nb::handle object, std::string_view expected) {
  if (!nb::isinstance<Bound>(object) || !nb::inst_ready(object)) {
    refuse_object(name, object, expected);
  }
  return *nb::inst_ptr<Bound>(object);
}

}  // namespace sinkwell::python
