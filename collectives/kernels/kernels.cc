// Highway compiles this file once for each instruction set, each time in a namespace of its own.
#include "collectives/kernels/kernels.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

// Leaves the sets of Isa. Each of the others adds nothing that the kernels use.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1) | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
// Highway avoids that set under GCC 12.2 for a fault in operations that are not used here.
#define HWY_BROKEN_EMU128 0
// Highway's assertions would need its compiled library, and nothing else here does.
#define HWY_IS_DEBUG_BUILD 0
#include <hwy/cache_control.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "collectives/kernels/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace muster::collectives::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Other sets convert float16 in software, and Highway's code for that does not round to even.
constexpr bool kConvertsFloat16 =
    HWY_ARCH_ARM_A64 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;

// The caller's buffers need not be aligned, so they are read and written as bytes.

template <typename D>
HWY_INLINE hn::Vec<D> LoadAt(D d, const void* data, size_t index) {
  const auto* bytes = static_cast<const uint8_t*>(data) + (index * sizeof(hn::TFromD<D>));
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), bytes));
}

template <typename D>
HWY_INLINE void StoreAt(hn::Vec<D> value, D /*d*/, void* data, size_t index) {
  const hn::Repartition<uint8_t, D> as_bytes;
  hn::StoreU(hn::BitCast(as_bytes, value), as_bytes,
             static_cast<uint8_t*>(data) + (index * sizeof(hn::TFromD<D>)));
}

// Calls Step::At for whole vectors of `Lane`, and then for single elements.
template <typename Lane, typename Step, typename... Arguments>
HWY_INLINE void ForEach(size_t count, Arguments... arguments) {
  const hn::ScalableTag<Lane> whole;
  const size_t lanes = hn::Lanes(whole);
  size_t i = 0;
  for (; i + lanes <= count; i += lanes) Step::At(whole, i, arguments...);
  for (; i < count; ++i) Step::At(hn::CappedTag<Lane, 1>(), i, arguments...);
}

template <Op kOp>
struct Apply {
  template <typename D, typename V>
  static HWY_INLINE V Plain(D /*d*/, V a, V b) {
    // The hardware's maximum and minimum differ between processors for NaN and for signed zeros.
    constexpr bool kIsFloat = std::is_floating_point_v<hn::TFromD<D>>;
    if constexpr (kOp == Op::kSum) {
      return hn::Add(a, b);
    } else if constexpr (kOp == Op::kProd) {
      return hn::Mul(a, b);
    } else if constexpr (kOp == Op::kBand) {
      return hn::And(a, b);
    } else if constexpr (kOp == Op::kBor) {
      return hn::Or(a, b);
    } else if constexpr (kOp == Op::kBxor) {
      return hn::Xor(a, b);
    } else if constexpr (kIsFloat) {
      return hn::IfThenElse(kOp == Op::kMax ? hn::Lt(a, b) : hn::Lt(b, a), b, a);
    } else {
      return kOp == Op::kMax ? hn::Max(a, b) : hn::Min(a, b);
    }
  }

  template <typename D>
  static HWY_INLINE void At(D d, size_t i, void* dst, const void* left, const void* right) {
    using T = hn::TFromD<D>;
    const auto a = LoadAt(d, left, i);
    const auto b = LoadAt(d, right, i);
    auto result = Plain(d, a, b);
    if constexpr (std::is_floating_point_v<T>) {
      // Which NaN comes out of the hardware depends on the processor, and on the operands' order.
      const auto nan = kOp == Op::kMax || kOp == Op::kMin ? hn::Or(hn::IsNaN(a), hn::IsNaN(b))
                                                          : hn::IsNaN(result);
      result = hn::IfThenElse(nan, hn::Set(d, std::numeric_limits<T>::quiet_NaN()), result);
    }
    StoreAt(result, d, dst, i);
  }
};

template <typename T, Op kOp>
void Combine(void* dst, const void* a, const void* b, size_t count) {
  // A long run is cut where `dst` reaches a cache line, so that no vector is stored across two.
  constexpr size_t kLongRun = 4096 / sizeof(T);
  size_t now =
      count < kLongRun ? count : (-reinterpret_cast<uintptr_t>(dst) % kCacheLine) / sizeof(T);
  for (size_t done = 0; done < count; done += now, now = count - done) {
    const size_t offset = done * sizeof(T);
    ForEach<T, Apply<kOp>>(now, static_cast<std::byte*>(dst) + offset,
                           static_cast<const std::byte*>(a) + offset,
                           static_cast<const std::byte*>(b) + offset);
  }
}

template <typename T, typename Step>
void Convert(void* dst, const void* src, size_t count, double factor) {
  ForEach<T, Step>(count, dst, src, static_cast<T>(factor));
}

struct Scale {
  template <typename D>
  static HWY_INLINE void At(D d, size_t i, void* dst, const void* src, hn::TFromD<D> scale) {
    StoreAt(hn::Mul(LoadAt(d, src, i), hn::Set(d, scale)), d, dst, i);
  }
};

struct Divide {
  template <typename D>
  static HWY_INLINE void At(D d, size_t i, void* dst, const void* src, hn::TFromD<D> divisor) {
    StoreAt(hn::Div(LoadAt(d, src, i), hn::Set(d, divisor)), d, dst, i);
  }
};

// The half types. Widen makes floats, of which `d` is the tag, and Narrow rounds to even.

struct Bfloat16 {
  template <typename D, typename V>
  static HWY_INLINE hn::Vec<D> Widen(D d, V halves) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), halves)));
  }

  // This needs no case for NaN: a NaN that comes here is the quiet one, or was loaded from a
  // bfloat16, and rounding leaves both as they are.
  template <typename D>
  static HWY_INLINE auto Narrow(D /*d*/, hn::Vec<D> floats) {
    const hn::RebindToUnsigned<D> du;
    const auto bits = hn::BitCast(du, floats);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
    const auto half = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(du, 0x7fff)), odd));
    return hn::DemoteTo(hn::Rebind<uint16_t, D>(), hn::BitCast(hn::RebindToSigned<D>(), half));
  }
};

struct Float16 {
  template <typename D, typename V>
  static HWY_INLINE hn::Vec<D> Widen(D d, V halves) {
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), halves));
  }

  template <typename D>
  static HWY_INLINE auto Narrow(D /*d*/, hn::Vec<D> floats) {
    return hn::BitCast(hn::Rebind<uint16_t, D>(),
                       hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), floats));
  }
};

struct SoftwareFloat16 {
  template <typename D, typename V>
  static HWY_INLINE hn::Vec<D> Widen(D d, V halves) {
    const hn::RebindToSigned<D> di;
    const auto bits = hn::PromoteTo(di, halves);
    const auto magnitude = hn::And(bits, hn::Set(di, 0x7fff));
    const auto bias = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x7c00)),
                                     hn::Set(di, 0x38000000), hn::Set(di, 0x70000000));
    const auto subnormal = hn::Mul(hn::ConvertTo(d, magnitude), hn::Set(d, 0x1p-24F));
    const auto value =
        hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x400)), hn::BitCast(di, subnormal),
                       hn::Add(hn::ShiftLeft<13>(magnitude), bias));
    return hn::BitCast(d, hn::Or(value, hn::ShiftLeft<16>(hn::Xor(bits, magnitude))));
  }

  template <typename D>
  static HWY_INLINE auto Narrow(D d, hn::Vec<D> floats) {
    const hn::RebindToSigned<D> di;
    const auto magnitude = hn::BitCast(di, hn::Abs(floats));
    const auto odd = hn::And(hn::ShiftRight<13>(magnitude), hn::Set(di, 1));
    auto half =
        hn::ShiftRight<13>(hn::Add(hn::Sub(magnitude, hn::Set(di, 0x38000000 - 0xfff)), odd));
    // Floats next to 0.5 are as far apart as subnormal halves, so adding 0.5 does the rounding.
    const auto shifted = hn::BitCast(di, hn::Add(hn::Abs(floats), hn::Set(d, 0.5F)));
    half = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x38800000)),
                          hn::Sub(shifted, hn::Set(di, 0x3f000000)), half);
    half = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x47800000)), half, hn::Set(di, 0x7c00));
    half = hn::IfThenElse(hn::Gt(magnitude, hn::Set(di, 0x7f800000)), hn::Set(di, 0x7e00), half);
    const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(di, floats)), hn::Set(di, 0x8000));
    return hn::DemoteTo(hn::Rebind<uint16_t, D>(), hn::Or(half, sign));
  }
};

template <typename Half>
struct LoadHalves {
  template <typename D>
  static HWY_INLINE void At(D d, size_t i, void* dst, const void* src, float scale) {
    const auto floats = Half::Widen(d, LoadAt(hn::Rebind<uint16_t, D>(), src, i));
    StoreAt(hn::Mul(floats, hn::Set(d, scale)), d, dst, i);
  }
};

template <typename Half>
struct FinishHalves {
  template <typename D>
  static HWY_INLINE void At(D d, size_t i, void* dst, const void* src, float divisor) {
    const auto floats = hn::Div(LoadAt(d, src, i), hn::Set(d, divisor));
    StoreAt(Half::Narrow(d, floats), hn::Rebind<uint16_t, D>(), dst, i);
  }
};

// Debian's Highway multiplies no integers of 8 or 64 bits, and divides none. The compiler
// vectorises these two loops instead, for the same instruction set.

template <typename T>
using Unaligned [[gnu::aligned(1), gnu::may_alias]] = T;

template <typename T>
void MultiplyIntegers(void* dst, const void* a, const void* b, size_t count) {
  using U = Unaligned<T>;
  using Wide = std::common_type_t<T, unsigned>;  // As int, narrow ones could overflow.
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    static_cast<U*>(dst)[i] =
        static_cast<T>(Wide{static_cast<const U*>(a)[i]} * Wide{static_cast<const U*>(b)[i]});
  }
}

template <typename T>
void DivideIntegers(void* dst, const void* src, size_t count, double factor) {
  using U = Unaligned<T>;
  // A double holds the quotients of narrow ones closely enough to truncate, and divides in vectors.
  const auto divisor =
      static_cast<std::conditional_t<sizeof(T) < sizeof(double), double, T>>(factor);
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    static_cast<U*>(dst)[i] = static_cast<T>(static_cast<const U*>(src)[i] / divisor);
  }
}

void CopyLong(std::byte* dst, const std::byte* src, size_t bytes) {
  const hn::ScalableTag<uint8_t> d;
  const size_t lanes = hn::Lanes(d);
  auto* to = reinterpret_cast<uint8_t*>(dst);
  const auto* from = reinterpret_cast<const uint8_t*>(src);
  hn::StoreU(hn::LoadU(d, from), d, to);
  size_t i = -reinterpret_cast<uintptr_t>(dst) % lanes;
  for (; i + (4 * lanes) <= bytes; i += 4 * lanes) {
    const auto first = hn::LoadU(d, from + i);
    const auto second = hn::LoadU(d, from + i + lanes);
    const auto third = hn::LoadU(d, from + i + (2 * lanes));
    const auto fourth = hn::LoadU(d, from + i + (3 * lanes));
    hn::Store(first, d, to + i);
    hn::Store(second, d, to + i + lanes);
    hn::Store(third, d, to + i + (2 * lanes));
    hn::Store(fourth, d, to + i + (3 * lanes));
  }
  std::memcpy(dst + i, src + i, bytes - i);
}

void Stream(std::byte* dst, const std::byte* src, size_t bytes) {
  const hn::CappedTag<uint32_t, kCacheLine / sizeof(uint32_t)> d;
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(dst) % kCacheLine);
  const size_t tail = (bytes - head) % kCacheLine;
  if (head != 0) std::memcpy(dst, src, head);
  for (size_t i = head; i < bytes - tail; i += hn::Lanes(d) * sizeof(uint32_t))
    hn::Stream(LoadAt(d, src + i, 0), d, reinterpret_cast<uint32_t*>(dst + i));
  if (tail != 0) std::memcpy(dst + bytes - tail, src + bytes - tail, tail);
}

template <typename T>
Kernels IntegerKernels(Op op) {
  using Wrapping = std::make_unsigned_t<T>;
  Kernels kernels{.combine = Combine<Wrapping, Op::kSum>, .copy_long = CopyLong, .stream = Stream};
  if (op == Op::kProd) kernels.combine = MultiplyIntegers<Wrapping>;
  if (op == Op::kMax) kernels.combine = Combine<T, Op::kMax>;
  if (op == Op::kMin) kernels.combine = Combine<T, Op::kMin>;
  if (op == Op::kBand) kernels.combine = Combine<Wrapping, Op::kBand>;
  if (op == Op::kBor) kernels.combine = Combine<Wrapping, Op::kBor>;
  if (op == Op::kBxor) kernels.combine = Combine<Wrapping, Op::kBxor>;
  if (op == Op::kAvg) kernels.finish = DivideIntegers<T>;
  return kernels;
}

template <typename T>
Kernels FloatKernels(Op op) {
  Kernels kernels{.combine = Combine<T, Op::kSum>, .copy_long = CopyLong, .stream = Stream};
  if (op == Op::kProd) kernels.combine = Combine<T, Op::kProd>;
  if (op == Op::kMax) kernels.combine = Combine<T, Op::kMax>;
  if (op == Op::kMin) kernels.combine = Combine<T, Op::kMin>;
  if (op == Op::kAvg) {
    kernels.load = Convert<T, Scale>;
    kernels.finish = Convert<T, Divide>;
  }
  return kernels;
}

template <typename Half>
Kernels HalfKernels(Op op) {
  Kernels kernels = FloatKernels<float>(op);
  kernels.load = Convert<float, LoadHalves<Half>>;
  kernels.finish = Convert<float, FinishHalves<Half>>;
  return kernels;
}

Kernels Select(DataType type, Op op) {
  switch (type) {
    case DataType::kInt8:
      return IntegerKernels<int8_t>(op);
    case DataType::kUint8:
      return IntegerKernels<uint8_t>(op);
    case DataType::kInt16:
      return IntegerKernels<int16_t>(op);
    case DataType::kUint16:
      return IntegerKernels<uint16_t>(op);
    case DataType::kInt32:
      return IntegerKernels<int32_t>(op);
    case DataType::kUint32:
      return IntegerKernels<uint32_t>(op);
    case DataType::kInt64:
      return IntegerKernels<int64_t>(op);
    case DataType::kUint64:
      return IntegerKernels<uint64_t>(op);
    case DataType::kFloat16:
      return HalfKernels<std::conditional_t<kConvertsFloat16, Float16, SoftwareFloat16>>(op);
    case DataType::kBfloat16:
      return HalfKernels<Bfloat16>(op);
    case DataType::kFloat32:
      return FloatKernels<float>(op);
    case DataType::kFloat64:
      break;
  }
  return FloatKernels<double>(op);
}

}  // namespace
}  // namespace muster::collectives::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace muster::collectives {

// Highway's own dispatch would need its compiled library.
bool ProcessorHas(Isa isa) {
#if HWY_ARCH_X86
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c") &&
                    __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  if (isa == Isa::kAvx2) return avx2;
  if (isa == Isa::kAvx512) {
    return avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl");
  }
#elif HWY_TARGETS & HWY_SVE
  if (isa == Isa::kSve) return (getauxval(AT_HWCAP) & HWCAP_SVE) != 0;
#endif
  return isa == Isa::kBaseline;
}

Isa BestIsa() {
  static const Isa kBest = ProcessorHas(Isa::kAvx512) ? Isa::kAvx512
                           : ProcessorHas(Isa::kAvx2) ? Isa::kAvx2
                           : ProcessorHas(Isa::kSve)  ? Isa::kSve
                                                      : Isa::kBaseline;
  return kBest;
}

Kernels SelectKernels([[maybe_unused]] Isa isa, DataType type, Op op) {
#if HWY_ARCH_X86
  if (isa == Isa::kAvx512) return N_AVX3::Select(type, op);
  if (isa == Isa::kAvx2) return N_AVX2::Select(type, op);
#elif HWY_TARGETS & HWY_SVE
  if (isa == Isa::kSve) return N_SVE::Select(type, op);
#endif
  return HWY_STATIC_DISPATCH(Select)(type, op);
}

void FinishStreaming() { hwy::FlushStream(); }

}  // namespace muster::collectives
#endif
