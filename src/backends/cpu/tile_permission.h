#pragma once

namespace sinkwell::cpu {

/// Whether the processor has all that the `amx` kernel uses, and the system lets this process use
/// its tiles. Asking changes the process: signal stacks must then have room for the tiles.
bool may_use_tiles();

}  // namespace sinkwell::cpu
