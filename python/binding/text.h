#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sinkwell::python {

/// Tokens and their namespace, read once for all the calls that one call of the index makes.
struct Text {
  std::vector<std::int64_t> tokens;
  std::string name_space;
};

}  // namespace sinkwell::python
