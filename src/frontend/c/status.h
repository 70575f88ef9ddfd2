#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <new>
#include <stdexcept>
#include <string_view>
#include <system_error>

#include "sinkwell/c.h"
#include "sinkwell/error.h"

// Exceptions become status codes.
namespace sinkwell::c {

struct Cancelled : std::exception {};

/// Of a fixed size, so that it can be recorded when memory has run out.
struct Failure {
  std::array<char, 2048> message{};
  std::int64_t shortfall = 0;
  std::int32_t error_number = 0;
};

inline thread_local Failure last_failure;

inline sinkwell_status record(sinkwell_status status, std::string_view message,
                              std::int64_t shortfall = 0, std::int32_t error_number = 0) noexcept {
  last_failure = {.shortfall = shortfall, .error_number = error_number};
  std::size_t end = std::min(message.size(), last_failure.message.size() - 1);
  // A cut goes between two UTF-8 characters.
  while (end > 0 && end < message.size() && (message[end] & 0xc0) == 0x80) --end;
  message.copy(last_failure.message.data(), end);
  return status;
}

inline sinkwell_status record_current_exception() noexcept {
  constexpr std::string_view kNoMemory = "Memory ran out. Free some.";
  try {
    throw;
  } catch (const ArgumentError& error) {
    return record(SINKWELL_ARGUMENT_ERROR, error.what());
  } catch (const CapacityError& error) {
    return record(SINKWELL_CAPACITY_ERROR, error.what(), error.shortfall());
  } catch (const StateError& error) {
    return record(SINKWELL_STATE_ERROR, error.what());
  } catch (const FormatError& error) {
    return record(SINKWELL_FORMAT_ERROR, error.what());
  } catch (const DeviceError& error) {
    return record(SINKWELL_DEVICE_ERROR, error.what());
  } catch (const std::system_error& error) {
    return record(SINKWELL_SYSTEM_ERROR, error.what(), 0, error.code().value());
  } catch (const std::bad_alloc&) {
    return record(SINKWELL_CAPACITY_ERROR, kNoMemory);
  } catch (const std::length_error&) {
    return record(SINKWELL_CAPACITY_ERROR, kNoMemory);
  } catch (const Cancelled&) {
    return record(SINKWELL_CANCELLED, "attention: poll has cancelled the call.");
  } catch (const std::exception& error) {
    return record(SINKWELL_UNKNOWN_ERROR, error.what());
  } catch (...) {
    return record(SINKWELL_UNKNOWN_ERROR, "A callback has thrown. Have it return instead.");
  }
}

template <class Call>
sinkwell_status status_of(const Call& call) noexcept {
  try {
    call();
    return SINKWELL_OK;
  } catch (...) {
    return record_current_exception();
  }
}

}  // namespace sinkwell::c
