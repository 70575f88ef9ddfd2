#include "backends/gpu/runtime.h"

#include <mutex>

#include "backends/gpu/report.h"

namespace sinkwell::gpu {

std::uint64_t* Runtime::report_word() const {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (report_word_ == nullptr) {
    auto* word = static_cast<std::uint64_t*>(allocate_on_host(sizeof(std::uint64_t)));
    *word = 0;
    report_word_ = word;
  }
  return report_word_;
}

Finding Runtime::take_report() const {
  std::uint64_t* word = report_word_;
  if (word == nullptr || std::atomic_ref(*word).load() == 0) return {};
  return Report{std::atomic_ref(*word).exchange(0)}.finding();
}

}  // namespace sinkwell::gpu
