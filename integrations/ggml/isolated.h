#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <type_traits>

// Work that may crash, abort or hang is done in a forked child, which the program survives.
namespace sinkwell::ggml {

/// Has `work` fill `result`. Throws std::runtime_error, with the message of what `work` threw or
/// with how it ended. Nothing else that it does or prints reaches this process.
void fill_in_child(std::span<std::byte> result, const std::function<void()>& work);

template <class Work>
auto isolated(const Work& work) {
  std::invoke_result_t<Work> result{};
  static_assert(std::is_trivially_copyable_v<decltype(result)>);
  fill_in_child(std::as_writable_bytes(std::span(&result, 1)), [&] { result = work(); });
  return result;
}

}  // namespace sinkwell::ggml
