#include <gtest/gtest.h>

#include <iostream>

#include "sinkwell/sinkwell.h"

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  testing::InitGoogleTest(&argc, argv);
  try {
    std::cout << "kernel: " << sinkwell::info().isa << '\n';
  } catch (const sinkwell::DeviceError& error) {
    std::cout << error.what() << '\n';
    return kSkipped;
  }
  return RUN_ALL_TESTS();
}
