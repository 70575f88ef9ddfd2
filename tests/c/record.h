#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>

// The words in which the surface is written down.

/// Makes the linker find a function of exactly this type.
template <class Type>
void has(Type* function) {
  [[maybe_unused]] Type* volatile kept = function;
}

template <class Type, class Class>
void has(Type Class::* member) {
  [[maybe_unused]] Type Class::* volatile kept = member;
}

struct Field {
  std::size_t offset;
  std::size_t size;
  std::size_t alignment;
};

template <class Declared, std::same_as<Declared> Recorded>
constexpr Field field_at(std::size_t offset) {
  struct Alone {
    Recorded value;
  };
  return {offset, sizeof(Alone), alignof(Alone)};
}

constexpr bool follow_one_another(std::initializer_list<Field> fields) {
  std::size_t end = 0;
  for (const Field field : fields) {
    if (field.offset < end || field.offset >= end + field.alignment) return false;
    end = field.offset + field.size;
  }
  return true;
}

/// The struct starts with these fields, in this order. More may follow.
#define FIELDS(Struct, ...)                   \
  static_assert([] {                          \
    using S = Struct;                         \
    return follow_one_another({__VA_ARGS__}); \
  }())
#define F(name, ...) field_at<decltype(S::name), __VA_ARGS__>(offsetof(S, name))

template <class... Enum>
constexpr bool count_from(int next, Enum... values) {
  return ((static_cast<int>(values) == next++) && ...);
}
