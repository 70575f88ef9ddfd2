#pragma once

#include <string_view>
#include <utility>

#include "core/refusal.h"

namespace sinkwell::detail {

/// The one friend of the public handles, each of which has a pointer `state_` and nothing else.
struct Access {
  template <class Handle>
  static const auto& state(const Handle& handle, std::string_view name) {
    if (!handle.state_) {
      refuse<StateError>("This ", name, " has been moved from. Use the one it went to.");
    }
    return handle.state_;
  }

  template <class Handle, class State>
  static Handle wrap(State state) noexcept {
    Handle handle;
    handle.state_ = std::move(state);
    return handle;
  }
};

}  // namespace sinkwell::detail
