#include <cstring>
#include <exception>

#include "bindings.h"
#include "sinkwell/error.h"

namespace sinkwell::python {
namespace {

/// Raises the class of that name from sinkwell._errors.
template <class... Details>
void raise(const char* name, const Error& error, Details... details) {
  try {
    const nb::object type = nb::module_::import_("sinkwell._errors").attr(name);
    const auto size = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const auto text = nb::steal(PyUnicode_DecodeUTF8(error.what(), size, "backslashreplace"));
    PyErr_SetObject(type.ptr(), type(text, details...).ptr());
  } catch (nb::python_error& interrupt) {
    interrupt.restore();  // The next translator would make a RuntimeError of Ctrl-C.
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ArgumentError& error) {
    raise("ArgumentError", error);
  } catch (const CapacityError& error) {
    raise("CapacityError", error, error.shortfall());
  } catch (const StateError& error) {
    raise("StateError", error);
  } catch (const FormatError& error) {
    raise("FormatError", error);
  } catch (const DeviceError& error) {
    raise("DeviceError", error);
  }
}

}  // namespace

void bind_errors() { nb::register_exception_translator(translate); }

}  // namespace sinkwell::python
