#pragma once

#include "tile_model.h"

// Stands in for the library's header of this name.
namespace sinkwell::cpu::tile_unit {

using test::tile_model::configure;
using test::tile_model::release;

template <int Tile>
void zero() {
  test::tile_model::zero(Tile);
}

template <int Tile>
void load(const void* first, Index stride) {
  test::tile_model::load(Tile, first, stride);
}

template <int Tile>
void stream(const void* first, Index stride) {
  load<Tile>(first, stride);
}

template <int Tile>
void store(void* first, Index stride) {
  test::tile_model::store(Tile, first, stride);
}

template <int Sums, int Left, int Right>
void add_bf16_products() {
  test::tile_model::add_bf16_products(Sums, Left, Right);
}

template <int Sums, int Left, int Right>
void add_byte_products() {
  test::tile_model::add_byte_products(Sums, Left, Right);
}

}  // namespace sinkwell::cpu::tile_unit
