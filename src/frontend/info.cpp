#include "backends/cpu/kernel.h"
#include "core/parallel.h"
#include "core/thread_count.h"
#include "sinkwell/runtime.h"

namespace sinkwell {

Info info() {
  Info result{.version = SINKWELL_VERSION,
              .isa = std::string(cpu::chosen_isa().name),
              .isas = {},
              .threads = thread_count(),
              .threading = std::string(threading_name())};
  for (const cpu::Isa& isa : cpu::all_isas()) {
    if (isa.runs) result.isas.emplace_back(isa.name);
  }
  return result;
}

}  // namespace sinkwell
