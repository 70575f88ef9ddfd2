#include "torch.h"

namespace sinkwell::python {
namespace {

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

const void* exchange_of(nb::handle type) {
  const char* name = "dlpack_exchange_api";
  const nb::object table = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  return PyCapsule_IsValid(table.ptr(), name) != 0 ? PyCapsule_GetPointer(table.ptr(), name)
                                                   : nullptr;
}

Torch look_up() {
  const nb::object torch = nb::module_::import_("torch");
  return {torch.attr("Tensor"),
          torch.attr("nn").attr("Parameter"),
          torch.attr("utils").attr("dlpack").attr("to_dlpack"),
          torch.attr("empty_like"),
          torch.attr("autograd").attr("graph").attr("increment_version"),
          exchange_of(torch.attr("Tensor")),
          {torch.attr("float32"), torch.attr("float16"), torch.attr("bfloat16"),
           torch.attr("float8_e4m3fn"), torch.attr("float8_e5m2"), torch.attr("bool")},
          torch.attr("uint8"),
          torch.attr("int64"),
          {interned("is_neg"), interned("requires_grad")}};
}

}  // namespace

// It is never freed, since it would outlive the interpreter. A static object would hold a lock
// while the lookup lets go of the GIL, and could deadlock. Two threads at worst look up twice.
const Torch& Torch::get() {
  static const Torch* found = nullptr;
  if (found == nullptr) found = new Torch(look_up());
  return *found;
}

}  // namespace sinkwell::python
