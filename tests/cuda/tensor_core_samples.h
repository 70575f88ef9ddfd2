#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cstdint>
#include <istream>
#include <ostream>
#include <sstream>
#include <string>
#include <vector>

#include "emulation/rounding.h"

// Sums that a tensor core has worked out. A file of them names its device on the first line, and
// then has one to a line: f16 or bf16, and the bits of a, b, c and the result in hexadecimal.
namespace sinkwell::test {

struct Sample {
  bool f16 = false;
  emulation::Terms a{};
  emulation::Terms b{};
  std::uint32_t c = 0;
  std::uint32_t result = 0;
};

inline std::ostream& operator<<(std::ostream& out, const Sample& sample) {
  std::ostringstream line;
  line << (sample.f16 ? "f16" : "bf16") << std::hex;
  for (const std::uint16_t term : sample.a) line << ' ' << term;
  for (const std::uint16_t term : sample.b) line << ' ' << term;
  line << ' ' << sample.c << ' ' << sample.result;
  return out << line.str();
}

inline std::istream& operator>>(std::istream& in, Sample& sample) {
  std::string type;
  in >> type >> std::hex;
  if (type != "f16" && type != "bf16") in.setstate(std::ios::failbit);
  sample.f16 = type == "f16";
  for (std::uint16_t& term : sample.a) in >> term;
  for (std::uint16_t& term : sample.b) in >> term;
  return in >> sample.c >> sample.result;
}

inline testing::AssertionResult follow_the_model(const std::vector<Sample>& samples) {
  if (samples.empty()) return testing::AssertionFailure() << "There are no samples.";
  std::ostringstream examples;
  int differing = 0;
  for (const Sample& sample : samples) {
    const auto expected = std::bit_cast<std::uint32_t>(
        emulation::tensor_core_sum(sample.f16, sample.a, sample.b, std::bit_cast<float>(sample.c)));
    if (sample.result != expected && ++differing <= 5) {
      examples << '\n' << sample << ", where the model has " << std::hex << expected;
    }
  }
  if (differing == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << differing << " of " << samples.size()
                                     << " sums differ from the model:" << examples.str();
}

}  // namespace sinkwell::test
