#pragma once

#include <type_traits>

namespace sinkwell {

template <class Signature>
class FunctionRef;

/// A reference to a callable that outlives it. Unlike std::function it never allocates.
template <class... Args>
class FunctionRef<void(Args...)> {
 public:
  template <class Callable>
    requires(!std::is_same_v<Callable, FunctionRef>)
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* target, Args... args) {
          (*static_cast<const Callable*>(target))(args...);
        }) {}

  void operator()(Args... args) const { call_(callable_, args...); }

 private:
  const void* callable_;
  void (*call_)(const void*, Args...);
};

}  // namespace sinkwell
