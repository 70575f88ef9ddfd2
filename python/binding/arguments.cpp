#include "arguments.h"

#include <algorithm>

#include "sinkwell/error.h"
#include "within_memory.h"

namespace sinkwell::python {

namespace {

/// Ctrl-C and sys.exit are no fault of an argument's, and go on their way.
void clear_error() {
  if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_Exception) == 0) {
    throw nb::python_error();
  }
  PyErr_Clear();
}

void check_count(std::string_view name, std::int64_t count, std::int64_t most) {
  if (count > most) {
    throw ArgumentError(std::string(name) + " has more than " + std::to_string(most) +
                        " items, which is the most that it may have.");
  }
}

/// An array's or a tensor's.
nb::tuple shape_of(nb::handle object) {
  const nb::object shape = nb::getattr(object, "shape", nb::none());
  return nb::isinstance<nb::tuple>(shape) ? nb::borrow<nb::tuple>(shape) : nb::tuple();
}

}  // namespace

std::string shown(nb::handle object) {
  return std::string(text_of(nb::module_::import_("sinkwell._errors").attr("shown")(object)));
}

void refuse_object(std::string_view name, nb::handle given, std::string_view expected) {
  clear_error();
  throw ArgumentError(std::string(name) + " is " + shown(given) + ", but must be " +
                      std::string(expected) + ".");
}

void require_plain(std::string_view name, nb::handle object) {
  // Only arrays and tensors are numbers with a length, so lists and their items cost nothing here.
  if (PyType_GetSlot(Py_TYPE(object.ptr()), Py_mp_length) == nullptr) return;
  if (PyNumber_Check(object.ptr()) == 0) return;
  nb::module_::import_("sinkwell._frameworks")
      .attr("require_plain")(nb::str(name.data(), name.size()), object);
}

std::int64_t to_integer(std::string_view name, nb::handle object) {
  require_plain(name, object);
  if (PyBool_Check(object.ptr()) || PyIndex_Check(object.ptr()) == 0) {
    refuse_object(name, object, "an integer");
  }
  const std::int64_t value = PyLong_AsLongLong(object.ptr());
  if (PyErr_Occurred() != nullptr) refuse_object(name, object, "one integer of at most 64 bits");
  return value;
}

double to_number(std::string_view name, nb::handle object) {
  require_plain(name, object);
  const double value = PyFloat_AsDouble(object.ptr());
  if (PyErr_Occurred() != nullptr) refuse_object(name, object, "a number");
  return value;
}

bool to_flag(std::string_view name, nb::handle object) {
  if (!PyBool_Check(object.ptr()) &&
      !nb::isinstance(object, nb::module_::import_("numpy").attr("bool_"))) {
    refuse_object(name, object, "True or False");
  }
  return PyObject_IsTrue(object.ptr()) == 1;
}

std::string to_text(std::string_view name, nb::handle object) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) refuse_object(name, object, "a str that UTF-8 can encode");
  return {text, static_cast<std::size_t>(size)};
}

bool is_path(nb::handle object) {
  return nb::isinstance<nb::str>(object) || nb::hasattr(object, "__fspath__");
}

std::string to_path(std::string_view name, nb::handle object) {
  if (!is_path(object)) refuse_object(name, object, "a str or a Path");
  const nb::bytes encoded(nb::module_::import_("os").attr("fsencode")(object));
  return {encoded.c_str(), encoded.size()};
}

GpuStream to_stream(nb::handle pair) {
  const auto* name = std::ranges::find(kDeviceNames, text_of(nb::object(pair[0])));
  return {static_cast<Device>(name - kDeviceNames.begin()), to_address(pair[1])};
}

void* to_address(nb::handle integer) {
  void* address = PyLong_AsVoidPtr(integer.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return address;
}

bool has_axes(nb::handle object) {
  return PyLong_Check(object.ptr()) == 0 && !shape_of(object).empty();
}

void for_each_item(std::string_view name, nb::handle object, std::string_view expected,
                   std::int64_t most, const VisitItem& visit) {
  require_plain(name, object);
  nb::object items = nb::borrow(object);
  if (nb::hasattr(object, "shape") && nb::hasattr(object, "tolist")) {
    // A broadcast view takes no memory until it is a list.
    const nb::tuple shape = shape_of(object);
    if (shape.size() != 1) refuse_object(name, object, expected);
    check_count(name, to_integer(name, shape[0]), most);
    // A memoryview cannot list a format that names its byte order, as those of ctypes do.
    if (PyMemoryView_Check(object.ptr()))
      items = nb::module_::import_("numpy").attr("asarray")(object);
    items = items.attr("tolist")();
  }
  // A dict or a set would iterate too, but not in an order that the caller chose.
  if (nb::isinstance<nb::dict>(items) || PyAnySet_Check(items.ptr())) {
    refuse_object(name, object, expected);
  }
  const Py_ssize_t size = PyObject_Size(items.ptr());  // -1 for an iterator
  const bool overflows = size < 0 && PyErr_ExceptionMatches(PyExc_OverflowError) != 0;
  clear_error();
  check_count(name, overflows ? most + 1 : size, most);
  const nb::object iterator = nb::steal(PyObject_GetIter(items.ptr()));
  if (!iterator.is_valid()) refuse_object(name, object, expected);
  std::int64_t count = 0;
  while (const nb::object item = nb::steal(PyIter_Next(iterator.ptr()))) {
    check_count(name, ++count, most);
    within_memory(name, [&] { visit(item); });
  }
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
}

Pairs to_pairs(std::string_view name, nb::handle object, std::string_view expected) {
  Pairs pairs;
  if (PyDict_CheckExact(object.ptr())) {
    check_count(name, PyDict_Size(object.ptr()), kMaxPairs);
    for (const auto [key, value] : nb::borrow<nb::dict>(object)) {
      pairs.emplace_back(nb::borrow(key), nb::borrow(value));
    }
    return pairs;
  }
  if (!nb::hasattr(object, "items")) refuse_object(name, object, expected);
  for_each_item(name, object.attr("items")(), expected, kMaxPairs, [&](nb::handle pair) {
    if (!nb::isinstance<nb::tuple>(pair) || nb::len(pair) != 2) {
      refuse_object(name, object, expected);
    }
    pairs.emplace_back(pair[0], pair[1]);
  });
  return pairs;
}

std::string_view text_of(nb::handle object) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text != nullptr) return {text, static_cast<std::size_t>(size)};
  PyErr_Clear();
  return {};
}

}  // namespace sinkwell::python
