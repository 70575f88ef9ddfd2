// Most of llama.cpp's programs read GGML_BACKEND_PATH only if they have no back end built in, and a
// default build has the CPU's. So under LD_PRELOAD the library adds itself when llama.cpp starts.
#include <ggml-backend.h>

#include "loaded.h"

extern "C" __attribute__((visibility("default"))) void llama_backend_init() {
  using namespace sinkwell::ggml;
  const Library caller(__builtin_return_address(0));
  succeeds("the back end is not in use", [&] {
    SINKWELL_FIND(caller, llama_backend_init)();
    if (SINKWELL_FIND(caller, ggml_backend_reg_by_name)(kName) != nullptr) return;
    SINKWELL_FIND(caller, ggml_backend_load)(file_of(kName).dli_fname);
  });
}
