#pragma once

#include "host.h"

namespace sinkwell::ggml {

/// Learns the interface of `ggml`, and tries the back end in it. Throws std::runtime_error, with
/// the reason in words for the user, if the two do not fit. The program is left as it was.
Host admit(const Library& ggml);

/// Whether this is the process in which `admit` makes its trial.
bool is_on_trial();

}  // namespace sinkwell::ggml
