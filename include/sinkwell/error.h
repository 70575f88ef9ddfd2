#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace sinkwell {

/// Every refusal. The call that throws one leaves every sequence as it was.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A value, shape or combination of options that the call does not accept.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// A step that needs more pages than `max_bytes`, or the machine, has room for.
class CapacityError : public Error {
 public:
  CapacityError(const std::string& message, std::int64_t shortfall)
      : Error(message), shortfall_(shortfall) {}

  /// How many bytes were missing.
  [[nodiscard]] std::int64_t shortfall() const noexcept { return shortfall_; }

 private:
  std::int64_t shortfall_;
};

/// A call at the wrong time: on a freed sequence, an ended step, a layer already attended.
class StateError : public Error {
 public:
  using Error::Error;
};

/// Serialised data that cannot be read.
class FormatError : public Error {
 public:
  using Error::Error;
};

/// A device or an instruction set that this build or this machine does not have.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace sinkwell
