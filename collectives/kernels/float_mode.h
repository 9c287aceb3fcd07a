// A caller may have told its thread to flush small numbers to zero, to round another way, or to
// trap on overflow. Ranks must compute the same bits regardless.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace muster::collectives {

// Gives this thread IEEE 754's default floating-point mode for a scope. The compiler may move
// arithmetic out of the scope, unless that is in a function which it cannot inline.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

#if defined(__x86_64__)
  // Reading the register is cheap, while writing it, or calling fegetenv, would show in small
  // calls.
  DefaultFloatMode() {
    if (differs()) [[unlikely]]
      _mm_setcsr(kDefault);
  }
  ~DefaultFloatMode() {
    if (differs()) [[unlikely]]
      _mm_setcsr(callers_);
  }

 private:
  static constexpr unsigned kDefault = _MM_MASK_MASK;
  bool differs() const { return (callers_ & ~unsigned{_MM_EXCEPT_MASK}) != kDefault; }

  const unsigned callers_ = _mm_getcsr();
#else
  // The default of Arm's control register is 0.
  DefaultFloatMode() {
    if (callers_ != 0) [[unlikely]]
      __builtin_aarch64_set_fpcr(0);
  }
  ~DefaultFloatMode() {
    if (callers_ != 0) [[unlikely]]
      __builtin_aarch64_set_fpcr(callers_);
  }

 private:
  const unsigned callers_ = __builtin_aarch64_get_fpcr();
#endif
};

}  // namespace muster::collectives
