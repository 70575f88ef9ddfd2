#pragma once

#include <cmath>
#include <locale>
#include <span>
#include <sstream>
#include <string>
#include <string_view>

#include "core/range.h"
#include "sinkwell/error.h"

namespace sinkwell {

/// The parts, printed one after another.
template <class... Parts>
std::string message(const Parts&... parts) {
  std::ostringstream text;
  text.exceptions(std::ios::badbit);  // Out of memory, a stream would silently cut the text short.
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

inline std::string to_text(std::span<const Index> shape) {
  std::string text;
  for (const Index size : shape) text += message(text.empty() ? "[" : ", ", size);
  return text + "]";
}

template <class Refusal = ArgumentError, class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Refusal(message(parts...));
}

inline void check_bounds(std::string_view name, Index value, Index least, Index most) {
  if (value < least || value > most) {
    refuse(name, " is ", value, ", but must be from ", least, " to ", most, ".");
  }
}

/// The kernels multiply options by log2(e) and by distances in float32.
inline constexpr double kLargestOption = 1e30;
/// A store divides by its scales.
inline constexpr double kSmallestScale = 1e-30;

inline double checked_number(std::string_view name, double value, double least = -kLargestOption) {
  if (std::isnan(value) || value < least || value > kLargestOption) {
    refuse(name, " is ", value, ", but must be from ", least, " to ", kLargestOption, ".");
  }
  return value;
}

}  // namespace sinkwell
