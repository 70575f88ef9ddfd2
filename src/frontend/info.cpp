#include "core/backend.h"
#include "core/parallel.h"
#include "core/thread_count.h"
#include "sinkwell/runtime.h"

namespace sinkwell {

Info info() {
  Info result{.version = SINKWELL_VERSION,
              .isa = {},
              .isas = {},
              .threads = thread_count(),
              .threading = std::string(threading_name())};
  host_backend().describe(result);
  for (const Device device : kGpus) backend_of(device).describe(result);
  return result;
}

}  // namespace sinkwell
