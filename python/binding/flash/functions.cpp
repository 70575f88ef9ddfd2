#include <optional>

#include "arguments.h"
#include "bindings.h"
#include "flash/call.h"
#include "flash/prepared.h"
#include "gil.h"
#include "signal_poll.h"
#include "sinkwell/cuda.h"
#include "sinkwell/detail/flash_on_host.h"

// A call is on a GPU if it has a stream.
namespace sinkwell::python {
namespace {

using flash::Field;

/// Lets autograd notice, if it has saved one of them for some other operation.
void note_overwrites(const flash::Call& call) {
  nb::list written;
  if (call.has(Field::out)) written.append(call[Field::out]);
  if (call.has(Field::k)) {
    written.append(call[Field::k_cache]);
    written.append(call[Field::v_cache]);
  }
  if (written.size() > 0) Torch::get().increment_version(written);
}

nb::tuple run(const flash::Call& call, nb::handle stream) {
  const flash::PreparedCall prepared(call, stream);
  note_overwrites(call);
  {
    const WithoutGil unlocked;
    if (stream.is_none()) {
      detail::flash_attention_on_host(prepared.args(), SignalPoll());
    } else {
      cuda::attention(prepared.args());
    }
  }
  return prepared.results();
}

nb::tuple attend(const nb::tuple& fields, nb::handle stream) {
  return run(flash::Call(fields), stream);
}

nb::object attend_if_plain(const nb::tuple& fields, nb::handle stream) {
  if (!flash::Call::is_plain(fields)) return nb::none();
  std::optional<flash::Call> call;
  try {
    call.emplace(fields);
  } catch (const Error&) {  // The operator may resolve it, as it does a lazy negation.
    return nb::none();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return nb::none();
  }
  if (call->requires_grad() || (!call->q().is_on_host && stream.is_none())) return nb::none();
  return run(*call, stream);
}

void store(nb::handle key_pages, nb::handle value_pages, nb::handle key, nb::handle value,
           nb::handle slots, nb::handle key_scale, nb::handle value_scale, nb::handle stream) {
  const GpuStream own = to_stream(stream);
  cuda::StoreArgs args{
      .key_scale = unless_none(to_number, "store: key_scale", key_scale).value_or(1),
      .value_scale = unless_none(to_number, "store: value_scale", value_scale).value_or(1),
      .stream = own.address,
      .device = own.device};
  const TorchTensor keys("store: key_pages", key_pages);
  const TorchTensor values("store: value_pages", value_pages);
  const TorchTensor new_keys("store: key", key);
  const TorchTensor new_values("store: value", value);
  const TorchTensor places("store: slots", slots);
  nb::object workspace;
  args.key_pages = keys.values<4>();
  args.value_pages = values.values<4>();
  args.key = new_keys.values<3>();
  args.value = new_values.values<3>();
  args.slots = places.integers<1>();
  args.workspace = workspace_beside(keys, workspace);
  const WithoutGil unlocked;
  cuda::store(args);
}

nb::list field_names() {
  nb::list names;
  for (int field = 0; field <= static_cast<int>(Field::return_lse); ++field) {
    names.append(flash::name_of(static_cast<Field>(field)));
  }
  return names;
}

}  // namespace

void bind_flash(nb::module_& module) {
  const auto any = nb::arg().none();
  module.attr("FLASH_FIELDS") = nb::tuple(field_names());
  module.def("attend_flash", attend, nb::arg(), any);
  module.def("attend_flash_if_plain", attend_if_plain, nb::arg(), any);
  module.def("store_on_gpu", store, any, any, any, any, any, any, any, any);
  module.def("check_gpus", cuda::check);
}

}  // namespace sinkwell::python
