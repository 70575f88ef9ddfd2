// `with cache.step(...)`.
#include "bindings.h"
#include "sinkwell/cache.h"
#include "sinkwell/error.h"

namespace sinkwell::python {
namespace {

void leave(Step& step, nb::handle raised, nb::handle /*value*/, nb::handle /*traceback*/) {
  if (!step.is_open()) return;
  if (!raised.is_none()) {
    step.abort();
    return;
  }
  try {
    step.commit();
  } catch (const StateError&) {
    step.abort();
    throw;
  }
}

/// A step's `__exit__`, which `with` looks up just before it enters, and holds until the block
/// ends.
///
/// An interrupt between a block's last line and that call makes Python drop it uncalled. The step
/// would stay open, and its sequences unusable, for as long as a variable or a traceback named it.
/// So dropping the `__exit__` of a block aborts the step.
class BoundExit {
 public:
  explicit BoundExit(nb::handle step) : step_(nb::borrow(step)) { latest = this; }
  BoundExit(const BoundExit&) = delete;
  BoundExit& operator=(const BoundExit&) = delete;
  BoundExit(BoundExit&&) = delete;
  BoundExit& operator=(BoundExit&&) = delete;

  ~BoundExit() {
    if (latest == this) latest = nullptr;
    try {
      if (entered_ != nullptr && entered_->is_open()) entered_->abort();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): another thread is using the step
    }
  }

  static void note_entry(Step& step) {
    if (latest != nullptr && nb::inst_ptr<Step>(latest->step_) == &step) latest->entered_ = &step;
    latest = nullptr;
  }

  void call(nb::handle raised, nb::handle value, nb::handle traceback) {
    entered_ = nullptr;
    leave(nb::cast<Step&>(step_), raised, value, traceback);
  }

 private:
  static inline BoundExit* latest = nullptr;  // under the GIL
  nb::object step_;
  Step* entered_ = nullptr;
};

Step& enter(Step& step) {
  if (!step.is_open()) throw StateError("with: the step has ended. Begin another with Cache.step.");
  BoundExit::note_entry(step);
  return step;
}

/// The descriptor that binds it. On the class, as contextlib asks for it, it is a plain function.
struct Exit {
  nb::object function;

  [[nodiscard]] nb::object bind(nb::handle step, nb::handle /*type*/) const {
    if (!nb::isinstance<Step>(step)) return function;
    return nb::cast(new BoundExit(step), nb::rv_policy::take_ownership);
  }
};

}  // namespace

void bind_with_step(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<BoundExit>(module, "_BoundExit").def("__call__", &BoundExit::call, any, any, any);
  nb::class_<Exit>(module, "_Exit").def("__get__", &Exit::bind, any, nb::arg("type") = nb::none());
  auto step = nb::borrow<nb::class_<Step>>(nb::type<Step>());
  step.def("__enter__", enter, nb::rv_policy::reference).def("__exit__", leave, any, any, any);
  step.attr("__exit__") = Exit{step.attr("__exit__")};
}

}  // namespace sinkwell::python
