#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "sinkwell/export.h"

namespace sinkwell {

/// Every refusal. The call that throws one leaves every sequence as it was.
class SINKWELL_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A value, shape or combination of options that the call does not accept.
class SINKWELL_API ArgumentError : public Error {
 public:
  using Error::Error;
};

/// A step that needs more pages than `max_bytes`, or the machine, has room for.
class SINKWELL_API CapacityError : public Error {
 public:
  CapacityError(const std::string& message, std::int64_t shortfall)
      : Error(message), shortfall_(shortfall) {}

  /// How many bytes were missing.
  [[nodiscard]] std::int64_t shortfall() const noexcept { return shortfall_; }

 private:
  std::int64_t shortfall_;
};

/// A call at the wrong time: on a freed sequence, an ended step, a layer already attended.
class SINKWELL_API StateError : public Error {
 public:
  using Error::Error;
};

/// Serialised data that cannot be read.
class SINKWELL_API FormatError : public Error {
 public:
  using Error::Error;
};

/// A device or an instruction set that this build or this machine does not have.
class SINKWELL_API DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace sinkwell
