#pragma once

#include <cstdint>

#include "threads.h"

// wgmma and setmaxnreg. The four warps of a warpgroup must execute the same ones, but none of them
// waits for another.
namespace emulation {

/// The bits of a product's form. Without `kWide` it has 64 columns, and with it 128.
inline constexpr unsigned kInF16 = 1;
inline constexpr unsigned kTransposed = 2;
inline constexpr unsigned kAdds = 4;
inline constexpr unsigned kWide = 8;

void begin_products(Site site);
/// `d` is NaN until the warp waits for its last product. Until then, `d`, `a` and the matrix that
/// `b` describes must stay as they are.
void start_product(unsigned form, float* d, const std::uint32_t* a, std::uint64_t b, Site site);
void commit_products(Site site);
void finish_products(int latest, Site site);

/// A thread starts with as many registers as its block's size allows.
void lower_registers(int count, Site site);
void raise_registers(int count, Site site);

void reset_warpgroups();
void check_warpgroups_ended();

}  // namespace emulation
