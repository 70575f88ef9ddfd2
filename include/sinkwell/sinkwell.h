#pragma once

// The whole C++ interface. Include this one: the others may be rearranged.
#include "sinkwell/attention.h"
#include "sinkwell/borrowed.h"
#include "sinkwell/cache.h"
#include "sinkwell/cuda.h"
#include "sinkwell/error.h"
#include "sinkwell/layer.h"
#include "sinkwell/prefix.h"
#include "sinkwell/ring.h"
#include "sinkwell/runtime.h"
#include "sinkwell/saved.h"
#include "sinkwell/sizing.h"
#include "sinkwell/tensor.h"
#include "sinkwell/threads.h"
#include "sinkwell/tree.h"
