#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "backends/cpu/kernel.h"
#include "sinkwell/sinkwell.h"

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  testing::InitGoogleTest(&argc, argv);
  try {
    std::cout << "kernel: " << sinkwell::info().isa << '\n';
  } catch (const sinkwell::DeviceError& error) {
    std::cout << error.what() << '\n';
    // A kernel that this machine runs, and that is refused all the same, has failed.
    const char* asked = std::getenv("SINKWELL_ISA");
    const auto is_asked = [asked](const sinkwell::cpu::Isa& isa) {
      return isa.runs && asked != nullptr && isa.name == asked;
    };
    return std::ranges::any_of(sinkwell::cpu::all_isas(), is_asked) ? 1 : kSkipped;
  }
  return RUN_ALL_TESTS();
}
