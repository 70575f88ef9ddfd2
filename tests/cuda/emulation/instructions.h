#pragma once

#include <cstdint>

#include "threads.h"

// The instructions that a warp executes together, and 16-bit arithmetic, from the PTX manual.
namespace emulation {

/// A bf16 unless `f16`.
float widen(bool f16, std::uint32_t bits);
/// To nearest even. Every NaN becomes 0x7fff.
std::uint32_t narrow(bool f16, float value);

/// Operands: a bool, which becomes whether any lane's was true.
void vote_any(const Operands& lanes);

struct Shuffle {
  float value;
  int bits;
  float result;
};
void shuffle_butterfly(const Operands& lanes);

struct MatrixLoad {
  std::uint32_t* words;
  const void* row;
};
void load_matrices(const Operands& lanes);
void load_matrices_transposed(const Operands& lanes);

struct Product {
  float* c;
  const std::uint32_t* a;
  std::array<std::uint32_t, 2> b;
};
void multiply_f16(const Operands& lanes);
void multiply_bf16(const Operands& lanes);

}  // namespace emulation
