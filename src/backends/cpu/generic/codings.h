#pragma once

// Every definition of `Coding`.
#include "backends/cpu/generic/codings/floats.h"
#include "backends/cpu/generic/codings/fp8.h"
#include "backends/cpu/generic/codings/integers.h"
