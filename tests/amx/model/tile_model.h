#pragma once

#include <string_view>

#include "core/range.h"

// A model of AMX, for each thread. Where the hardware would fault, it ends the program.
namespace sinkwell::test::tile_model {

void configure(const void* shapes);
void release();
void zero(int tile);
void load(int tile, const void* first, Index stride);
void store(int tile, void* first, Index stride);
/// tdpbf16ps and tdpbsud.
void add_bf16_products(int sums, int left, int right);
void add_byte_products(int sums, int left, int right);

/// Of all threads, up to the last time that each released its tiles.
struct Counts {
  Index loads = 0;
  Index stores = 0;
  Index products = 0;
  /// Those that have not released theirs.
  Index threads_configured = 0;
};

Counts counts();

/// SINKWELL_TILE_FAULT: "refused", or a product that is wrong: "bf16", "bytes", or "order", which
/// only rounds differently.
std::string_view fault();

}  // namespace sinkwell::test::tile_model
