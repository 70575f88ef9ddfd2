#pragma once

#include "host.h"

namespace sinkwell::ggml {

/// Runs small attentions of every type and with every option under ggml's scheduler, on the back
/// end and on the host's device `cpu`. Throws std::runtime_error, in words for the user, if they
/// differ.
void compare_with_cpu(const Library& ggml, const Host& host, Handle cpu);

}  // namespace sinkwell::ggml
