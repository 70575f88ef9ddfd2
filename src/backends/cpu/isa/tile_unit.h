#pragma once

#include "core/range.h"

// The instructions of AMX. They are assembly because GCC 12's intrinsics do not tell the compiler
// which memory they touch. The tests put a model of the hardware in this header's place.
namespace sinkwell::cpu::tile_unit {

/// From 64 bytes. It also clears the tiles.
inline void configure(const void* shapes) {
  asm volatile("ldtilecfg (%0)" : : "r"(shapes) : "memory");
}

inline void release() { asm volatile("tilerelease"); }

template <int Tile>
void zero() {
  asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
}

template <int Tile>
void load(const void* first, Index stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(first), "r"(stride), "i"(Tile) : "memory");
}

/// For what is not worth a place in the first-level cache.
template <int Tile>
void stream(const void* first, Index stride) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(first), "r"(stride), "i"(Tile) : "memory");
}

template <int Tile>
void store(void* first, Index stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(first), "r"(stride), "i"(Tile) : "memory");
}

template <int Sums, int Left, int Right>
void add_bf16_products() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
}

/// The left bytes are signed, and the right ones unsigned.
template <int Sums, int Left, int Right>
void add_byte_products() {
  asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
}

}  // namespace sinkwell::cpu::tile_unit
