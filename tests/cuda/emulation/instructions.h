#pragma once

#include <cstdint>

#include "threads.h"

// The instructions that a warp executes together, and 16-bit arithmetic, from the PTX manual.
namespace emulation {

/// Of the lower 16 bits, which are a bf16 unless `f16`.
float widen(bool f16, std::uint32_t bits);
/// To nearest even. Every NaN becomes 0x7fff.
std::uint32_t pack(bool f16, float low, float high);
std::uint32_t multiply_pairs(bool f16, std::uint32_t a, std::uint32_t b);
std::uint32_t add_bf16_pairs(std::uint32_t a, std::uint32_t b);

void sync_warp(Site site);
bool vote_any(bool flag, Site site);
/// The `value` of `lane`, of which only the lowest five bits count.
std::uint64_t shuffle(std::uint64_t value, int lane, Site site);

void load_matrices(bool transposed, std::uint32_t* words, const void* row, Site site);
/// The low half of `b` is the first word.
void multiply_add(bool f16, float* c, const std::uint32_t* a, std::uint64_t b, Site site);

}  // namespace emulation
