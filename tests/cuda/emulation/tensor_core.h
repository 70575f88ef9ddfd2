#pragma once

#include <array>
#include <cstdint>

// Products of whole matrices with the bits of `tensor_core_sum`, but in vectors.
namespace emulation {

/// A word holds two steps of the depth, the even one in its low half.
using LeftMatrix = std::array<std::array<std::uint32_t, 8>, 16>;

/// c[16, columns] += a[16, 16] x b, where b is [8, columns] words. `columns` is 8, 64 or 128.
void add_product(bool f16, const LeftMatrix& a, const std::uint32_t* b, float* c, int columns);

/// Where a lane's fragments lie in the matrices. mma.m16n8k16 and each warp of a wgmma share these.
struct Place {
  int row;
  int column;
};

/// The column counts words.
constexpr Place place_in_left(int lane, int word) {
  return {lane / 4 + word % 2 * 8, lane % 4 + word / 2 * 4};
}

/// The row counts words.
constexpr Place place_in_right(int lane, int word) { return {lane % 4 + word * 4, lane / 4}; }

constexpr Place place_in_sums(int lane, int element) {
  return {lane / 4 + element / 2 % 2 * 8, element / 4 * 8 + lane % 4 * 2 + element % 2};
}

}  // namespace emulation
