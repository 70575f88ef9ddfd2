#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>

// What libFuzzer calls, and the tests replay. Any exception that leaves a target is a finding.
namespace sinkwell::test {

/// The input is a script of operations on one cache, legal or not.
void fuzz_cache(std::span<const std::uint8_t> input);
/// The input chooses the shapes, lengths, tables and selection of a call on a caller's own memory.
void fuzz_borrowed(std::span<const std::uint8_t> input);
/// The input chooses the positions of calls on a ring, and damages its header.
void fuzz_ring(std::span<const std::uint8_t> input);
/// The input is a saved sequence.
void fuzz_saved(std::span<const std::uint8_t> input);

inline void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

}  // namespace sinkwell::test
