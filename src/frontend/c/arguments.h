#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>

#include "sinkwell/error.h"

// The conventions of the C header: pointers, counts, zeros, and structs that grow.
namespace sinkwell::c {

template <class Integer>
[[noreturn]] void refuse(const char* name, Integer value, const char* rule) {
  throw ArgumentError(name + (" is " + std::to_string(value)) + ", but " + rule);
}

template <class T>
T* required(const char* name, T* pointer) {
  if (pointer == nullptr) throw ArgumentError(std::string(name) + " is null. Give one.");
  return pointer;
}

template <class T>
std::span<T> to_span(const char* name, T* first, std::int64_t count) {
  if (count < 0) refuse((std::string(name) + ": the count").c_str(), count, "cannot be negative.");
  if (count > 0) required(name, first);
  return {first, static_cast<std::size_t>(count)};
}

template <class T>
std::optional<std::span<T>> span_unless_null(const char* name, T* first, std::int64_t count) {
  if (first == nullptr && count == 0) return std::nullopt;
  return to_span(name, first, count);
}

template <class T>
std::optional<T> unless_zero(T value) {
  return value == T{} ? std::nullopt : std::optional(value);
}

template <class T>
std::optional<T> unless_null(const T* value) {
  return value == nullptr ? std::nullopt : std::optional(*value);
}

/// The caller's `size`. That of a pointer, a common slip, is too small for any struct.
template <class Struct>
std::size_t checked_size(const char* name, const Struct* given) {
  constexpr std::uint64_t kLargest = 4096;
  std::uint64_t size = 0;
  std::memcpy(&size, required(name, given), sizeof size);
  if (size <= sizeof size || size > kLargest || size % alignof(Struct) != 0) {
    refuse((std::string(name) + ": size").c_str(), size, "must be the struct's sizeof.");
  }
  return static_cast<std::size_t>(size);
}

/// The struct as this release has it. What an older caller lacks is zero, and what a newer one has
/// beyond it must be.
template <class Struct>
Struct whole(const char* name, const Struct* given) {
  const std::span bytes(reinterpret_cast<const char*>(given), checked_size(name, given));
  const std::size_t known = std::min(bytes.size(), sizeof(Struct));
  if (std::ranges::any_of(bytes.subspan(known), [](char byte) { return byte != 0; })) {
    throw ArgumentError(std::string(name) + " sets a field that this release of sinkwell does " +
                        "not have. Leave it zero, or use a later release.");
  }
  Struct result{};
  std::memcpy(&result, bytes.data(), known);
  return result;
}

/// Writes as much as the caller's struct has room for. Fields of later releases become zero.
template <class Struct>
void fill(const char* name, Struct* given, Struct value) {
  const std::size_t size = checked_size(name, given);
  value.size = size;
  std::memset(given, 0, size);
  std::memcpy(given, &value, std::min(size, sizeof value));
}

}  // namespace sinkwell::c
