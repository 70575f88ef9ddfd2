#include "arguments.h"

#include "sinkwell/error.h"

namespace sinkwell::python {

void refuse_object(std::string_view name, nb::handle given, std::string_view expected) {
  PyErr_Clear();
  const auto shown = nb::str(nb::module_::import_("reprlib").attr("repr")(given));
  throw ArgumentError(std::string(name) + " is " + shown.c_str() + ", but must be " +
                      std::string(expected) + ".");
}

std::int64_t to_integer(std::string_view name, nb::handle object) {
  if (PyBool_Check(object.ptr()) || PyIndex_Check(object.ptr()) == 0) {
    refuse_object(name, object, "an integer");
  }
  const std::int64_t value = PyLong_AsLongLong(object.ptr());
  if (PyErr_Occurred() != nullptr) refuse_object(name, object, "one integer of at most 64 bits");
  return value;
}

double to_number(std::string_view name, nb::handle object) {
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

nb::object to_plain(nb::handle object) {
  return nb::hasattr(object, "tolist") ? object.attr("tolist")() : nb::borrow(object);
}

std::string_view text_of(nb::handle object) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text != nullptr) return {text, static_cast<std::size_t>(size)};
  PyErr_Clear();
  return {};
}

}  // namespace sinkwell::python
