#pragma once

#include "core/backend.h"

namespace sinkwell::cpu {

const HostBackend& backend();

}  // namespace sinkwell::cpu
