#include "backends/cpu/tile_permission.h"
#include "tile_model.h"

bool sinkwell::cpu::may_use_tiles() { return test::tile_model::fault() != "refused"; }
