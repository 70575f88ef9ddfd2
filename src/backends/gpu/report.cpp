#include "backends/gpu/report.h"

#include <atomic>

namespace sinkwell::gpu {
namespace {

/// Null before the first call.
std::atomic<std::uint64_t*> made_word = nullptr;

}  // namespace

std::uint64_t* report_word(const Runtime& runtime) {
  static std::uint64_t* const kWord = [&] {
    auto* word = static_cast<std::uint64_t*>(runtime.allocate_on_host(sizeof(std::uint64_t)));
    *word = 0;
    made_word = word;
    return word;
  }();
  return kWord;
}

Finding take_report() {
  std::uint64_t* word = made_word;
  if (word == nullptr || std::atomic_ref(*word).load() == 0) return {};
  return Report{std::atomic_ref(*word).exchange(0)}.finding();
}

}  // namespace sinkwell::gpu
