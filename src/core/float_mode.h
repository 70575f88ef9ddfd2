#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace sinkwell {

/// While this lives, the thread rounds to nearest, keeps denormals and traps on nothing, whatever
/// mode its host left on it.
class StandardFloatMode {
 public:
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;
  StandardFloatMode(StandardFloatMode&&) = delete;
  StandardFloatMode& operator=(StandardFloatMode&&) = delete;

#if defined(__x86_64__)
  // fesetenv also reloads the x87 state, which takes several times as long.
  StandardFloatMode() { _mm_setcsr(_MM_MASK_MASK); }
  ~StandardFloatMode() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#else
  StandardFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~StandardFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace sinkwell
