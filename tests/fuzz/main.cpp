// libFuzzer's way into the target that SINKWELL_FUZZ names.
#include <cstdlib>
#include <map>
#include <string>

#include "targets.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace sinkwell::test;
  static const auto kTarget = [] {
    const std::map<std::string, decltype(&fuzz_cache)> targets{{"cache", fuzz_cache},
                                                               {"borrowed", fuzz_borrowed},
                                                               {"ring", fuzz_ring},
                                                               {"saved", fuzz_saved}};
    const char* name = std::getenv("SINKWELL_FUZZ");
    const auto found = targets.find(name == nullptr ? "" : name);
    require(found != targets.end(), "Set SINKWELL_FUZZ to a target's name.");
    return found->second;
  }();
  kTarget({data, size});
  return 0;
}
