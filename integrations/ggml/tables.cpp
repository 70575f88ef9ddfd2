// Each of ggml's public functions is handed a decoy: a table in which every word is another
// function that notes its own place. What ggml calls or returns shows which word it has read.
#include "tables.h"

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sinkwell::ggml {
namespace {

class Decoy {
 public:
  explicit Decoy(const Library& ggml)
      : ggml_(ggml), table_(filled(std::make_index_sequence<std::tuple_size_v<Table>>())) {}

  /// The word that ggml's `function` calls.
  template <class... Arguments>
  std::size_t called_by(const char* function, Arguments... arguments) {
    calls().clear();
    ggml_.call(function, table_.data(), arguments...);
    if (calls().size() != 1) throw unlike(function);
    return calls().front();
  }

  /// The word that ggml's `function` returns.
  std::size_t returned_by(const char* function) {
    const auto* found = std::ranges::find(table_, ggml_.call<void*>(function, table_.data()));
    if (found == table_.end()) throw unlike(function);
    return found - table_.begin();
  }

 private:
  static std::vector<std::size_t>& calls() {
    static std::vector<std::size_t> places;
    return places;
  }

  template <std::size_t Place>
  static void* note() {
    calls().push_back(Place);
    return nullptr;
  }

  template <std::size_t... Place>
  static Table filled(std::index_sequence<Place...> /*places*/) {
    return {reinterpret_cast<void*>(&note<Place>)...};
  }

  static std::runtime_error unlike(const char* function) {
    return std::runtime_error(std::string(function) + " uses a back end in an unknown way");
  }

  const Library& ggml_;
  Table table_;
};

/// A function that the CPU's table has may be one that every table must have. The known ones that
/// sinkwell's can do without number `optional`.
void check_nothing_is_lacking(const char* what, Handle of_cpu,
                              std::initializer_list<std::size_t> ours, int optional) {
  int others = 0;
  for (std::size_t place = std::min(ours); place < std::max(ours); ++place) {
    const bool filled = static_cast<void**>(of_cpu)[place] != nullptr;
    if (filled && std::ranges::count(ours, place) == 0) ++others;
  }
  if (others > optional) {
    throw std::runtime_error(std::string("its ") + what + " have functions that sinkwell's lack");
  }
}

/// With room for the fields that follow the known ones.
struct RoomyProperties {
  DeviceProperties known;
  std::array<std::byte, 1024> rest;
};

void check_properties(const Library& ggml, Handle cpu) {
  RoomyProperties said{};
  ggml.call("ggml_backend_dev_get_props", cpu, &said);
  std::size_t free = 0;
  std::size_t total = 0;
  ggml.call("ggml_backend_dev_memory", cpu, &free, &total);
  if (said.known.total_bytes != total || said.known.kind != kCpuKind ||
      std::string_view(said.known.name) != ggml.call<const char*>("ggml_backend_dev_name", cpu) ||
      std::string_view(said.known.description) !=
          ggml.call<const char*>("ggml_backend_dev_description", cpu)) {
    throw std::runtime_error("the properties of its devices have an unknown layout");
  }
}

int api_version_of(Handle registry) {
  int version = 0;
  std::memcpy(&version, registry, sizeof version);
  if (version < kOldestApi || version > kNewestApi) {
    throw std::runtime_error("its interface for back ends has version " + std::to_string(version) +
                             ", and sinkwell knows " + std::to_string(kOldestApi) + " to " +
                             std::to_string(kNewestApi));
  }
  return version;
}

}  // namespace

Tables learn_tables(const Library& ggml, Handle cpu) {
  Tables tables{};
  auto& [api_version, registry, device, backend] = tables;
  api_version = api_version_of(ggml.call<Handle>("ggml_backend_dev_backend_reg", cpu));
  check_properties(ggml, cpu);

  Decoy decoy(ggml);
  RoomyProperties scratch{};  // stands for any argument that is a pointer
  registry = {.name = decoy.called_by("ggml_backend_reg_name"),
              .device_count = decoy.called_by("ggml_backend_reg_dev_count"),
              .device = decoy.called_by("ggml_backend_reg_dev_get", std::size_t{0}),
              .function = decoy.called_by("ggml_backend_reg_get_proc_address", "")};
  device = {.name = decoy.called_by("ggml_backend_dev_name"),
            .description = decoy.called_by("ggml_backend_dev_description"),
            .memory = decoy.called_by("ggml_backend_dev_memory", &scratch, &scratch),
            .kind = decoy.called_by("ggml_backend_dev_type"),
            .properties = decoy.called_by("ggml_backend_dev_get_props", &scratch),
            .new_backend = decoy.called_by("ggml_backend_dev_init", ""),
            .buffer_type = decoy.called_by("ggml_backend_dev_buffer_type"),
            .supports_op = decoy.called_by("ggml_backend_dev_supports_op", &scratch),
            .supports_buffer_type = decoy.called_by("ggml_backend_dev_supports_buft", &scratch),
            .registry = decoy.returned_by("ggml_backend_dev_backend_reg")};
  backend = {.guid = decoy.returned_by("ggml_backend_guid"),
             .name = decoy.called_by("ggml_backend_name"),
             .free = decoy.called_by("ggml_backend_free"),
             .compute = decoy.called_by("ggml_backend_graph_compute_async", &scratch),
             .device = decoy.returned_by("ggml_backend_get_device"),
             .preview = std::nullopt};
  // No public function calls it. Where it exists, only it and two for events follow `compute`.
  if (backend.device == backend.compute + 4) backend.preview = backend.device - 1;

  // The CPU's device also makes buffers of given memory, and its back end has three for plans.
  check_nothing_is_lacking("devices", cpu,
                           {device.name, device.description, device.memory, device.kind,
                            device.properties, device.new_backend, device.buffer_type,
                            device.supports_op, device.supports_buffer_type, device.registry},
                           1);
  auto* of_cpu = ggml.call<Handle>("ggml_backend_dev_init", cpu, static_cast<const char*>(nullptr));
  check_nothing_is_lacking("back ends", of_cpu,
                           {backend.guid, backend.name, backend.free, backend.compute,
                            backend.preview.value_or(backend.compute), backend.device},
                           3);
  ggml.call("ggml_backend_free", of_cpu);
  return tables;
}

}  // namespace sinkwell::ggml
