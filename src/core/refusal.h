#pragma once

#include <locale>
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

template <class Refusal = ArgumentError, class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Refusal(message(parts...));
}

inline void check_bounds(std::string_view name, Index value, Index least, Index most) {
  if (value < least || value > most) {
    refuse(name, " is ", value, ", but must be from ", least, " to ", most, ".");
  }
}

}  // namespace sinkwell
