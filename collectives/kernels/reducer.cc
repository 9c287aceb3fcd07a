#include "collectives/kernels/reducer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>

#include "collectives/kernels/float_mode.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace muster::collectives {
namespace {

constexpr size_t kCacheLine = 64;

// Each loop is written once, as a function of one element, and compiled for every instruction set.

template <typename T, Op kOp>
struct Apply {
  using Value = T;
  [[gnu::always_inline]] static T Plain(T a, T b) {
    if constexpr (kOp == Op::kSum) return static_cast<T>(a + b);
    // Narrow integers would be multiplied as int, which can overflow.
    using Wide = std::common_type_t<T, unsigned>;
    if constexpr (kOp == Op::kProd)
      return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
    if constexpr (kOp == Op::kBand) return static_cast<T>(a & b);
    if constexpr (kOp == Op::kBor) return static_cast<T>(a | b);
    if constexpr (kOp == Op::kBxor) return static_cast<T>(a ^ b);
    if constexpr (kOp == Op::kMax) return a < b ? b : a;
    return b < a ? b : a;
  }
  // Which NaN comes out of the hardware depends on an operand order that the compiler may swap.
  [[gnu::always_inline]] static T Of(T a, T b) {
    const T result = Plain(a, b);
    if constexpr (std::is_floating_point_v<T>) {
      const bool nan = kOp == Op::kMax || kOp == Op::kMin ? __builtin_isunordered(a, b)
                                                          : __builtin_isnan(result);
      return nan ? std::numeric_limits<T>::quiet_NaN() : result;
    }
    return result;
  }
};

template <typename FromType, typename ToType, typename FactorType>
struct Conversion {
  using From = FromType;
  using To = ToType;
  using Factor = FactorType;
};

template <typename T>
struct Scale : Conversion<T, T, T> {
  [[gnu::always_inline]] static T Of(T x, T scale) { return x * scale; }
};

template <typename T>
struct Divide : Conversion<T, T, T> {
  [[gnu::always_inline]] static T Of(T x, T divisor) { return x / divisor; }
};

// A double holds these quotients closely enough to truncate, and divides in vectors.
template <typename T>
struct DivideNarrow : Conversion<T, T, double> {
  [[gnu::always_inline]] static T Of(T x, double divisor) { return static_cast<T>(x / divisor); }
};

struct LoadBfloat16 : Conversion<uint16_t, float, float> {
  [[gnu::always_inline]] static float Of(uint16_t x, float scale) {
    return __builtin_bit_cast(float, uint32_t{x} << 16U) * scale;
  }
};

// This rounding needs no case for NaN: a NaN that reaches it is the quiet one, or was loaded from a
// bfloat16, and rounding leaves both as they are.
struct FinishBfloat16 : Conversion<float, uint16_t, float> {
  [[gnu::always_inline]] static uint16_t Of(float x, float divisor) {
    const auto bits = __builtin_bit_cast(uint32_t, x / divisor);
    return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
  }
};

struct LoadFloat16 : Conversion<uint16_t, float, float> {
  [[gnu::always_inline]] static float Of(uint16_t x, float scale) {
    const uint32_t magnitude = x & 0x7fffU;
    const uint32_t bias = magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U;
    const float value = magnitude < 0x400U
                            ? static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F
                            : __builtin_bit_cast(float, (magnitude << 13U) + bias);
    return ((x & 0x8000U) != 0 ? -value : value) * scale;
  }
};

struct FinishFloat16 : Conversion<float, uint16_t, float> {
  [[gnu::always_inline]] static uint16_t Of(float x, float divisor) {
    const auto bits = __builtin_bit_cast(uint32_t, x / divisor);
    const uint32_t magnitude = bits & 0x7fffffffU;
    uint32_t half = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
    // Floats next to 0.5 are as far apart as subnormal halves, so adding it does the rounding.
    const float shifted = __builtin_bit_cast(float, magnitude) + 0.5F;
    if (magnitude < 0x38800000U) half = __builtin_bit_cast(uint32_t, shifted) - 0x3f000000U;
    if (magnitude >= 0x47800000U) half = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    return static_cast<uint16_t>(half | ((bits >> 16U) & 0x8000U));
  }
};

// The caller's buffers need not be aligned.
template <typename T>
using Unaligned [[gnu::aligned(1), gnu::may_alias]] = T;

template <typename F>
[[gnu::always_inline]] inline void CombineLoop(void* dst, const void* a, const void* b,
                                               size_t count) {
  using T = Unaligned<typename F::Value>;
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    static_cast<T*>(dst)[i] = F::Of(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
  }
}

template <typename F>
[[gnu::always_inline]] inline void ConvertLoop(void* dst, const void* src, size_t begin, size_t end,
                                               double factor) {
  using From = Unaligned<typename F::From>;
  using To = Unaligned<typename F::To>;
  const auto narrow = static_cast<typename F::Factor>(factor);
#pragma omp simd
  for (size_t i = begin; i < end; ++i) {
    static_cast<To*>(dst)[i] = F::Of(static_cast<const From*>(src)[i], narrow);
  }
}

struct Portable {
  template <typename F>
  static void Combine(void* dst, const void* a, const void* b, size_t count) {
    CombineLoop<F>(dst, a, b, count);
  }
  template <typename F>
  static void Convert(void* dst, const void* src, size_t count, double factor) {
    ConvertLoop<F>(dst, src, 0, count, factor);
  }
  static void StreamLines(std::byte* dst, const std::byte* src, size_t bytes) {
    std::memcpy(dst, src, bytes);
  }
};

#if defined(__x86_64__)
// NOLINTBEGIN(portability-simd-intrinsics): chosen at run time, beside a portable version.

struct Avx2 {
  template <typename F>
  [[gnu::target("avx2")]] static void Combine(void* dst, const void* a, const void* b,
                                              size_t count) {
    CombineLoop<F>(dst, a, b, count);
  }
  template <typename F>
  [[gnu::target("avx2,f16c")]] static void Convert(void* dst, const void* src, size_t count,
                                                   double factor) {
    size_t i = 0;
    if constexpr (std::is_same_v<F, LoadFloat16>) {
      for (; i + 8 <= count; i += 8) {
        const __m128i halves = _mm_loadu_si128(static_cast<const __m128i_u*>(src) + (i / 8));
        _mm256_storeu_ps(static_cast<float*>(dst) + i,
                         _mm256_cvtph_ps(halves) * static_cast<float>(factor));
      }
    } else if constexpr (std::is_same_v<F, FinishFloat16>) {
      for (; i + 8 <= count; i += 8) {
        const __m256 floats =
            _mm256_loadu_ps(static_cast<const float*>(src) + i) / static_cast<float>(factor);
        _mm_storeu_si128(static_cast<__m128i_u*>(dst) + (i / 8),
                         _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
      }
    }
    ConvertLoop<F>(dst, src, i, count, factor);
  }
  [[gnu::target("avx2")]] static void StreamLines(std::byte* dst, const std::byte* src,
                                                  size_t bytes) {
    for (size_t i = 0; i < bytes; i += sizeof(__m256i)) {
      _mm256_stream_si256(reinterpret_cast<__m256i*>(dst + i),
                          _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(src + i)));
    }
  }
};

struct Avx512 {
  template <typename F>
  [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl")]] static void Combine(void* dst,
                                                                            const void* a,
                                                                            const void* b,
                                                                            size_t count) {
    CombineLoop<F>(dst, a, b, count);
  }
  template <typename F>
  [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl")]] static void Convert(void* dst,
                                                                            const void* src,
                                                                            size_t count,
                                                                            double factor) {
    if constexpr (std::is_same_v<F, LoadFloat16> || std::is_same_v<F, FinishFloat16>) {
      Avx2::Convert<F>(dst, src, count, factor);
    } else {
      ConvertLoop<F>(dst, src, 0, count, factor);
    }
  }
  [[gnu::target("avx512f")]] static void StreamLines(std::byte* dst, const std::byte* src,
                                                     size_t bytes) {
    for (size_t i = 0; i < bytes; i += sizeof(__m512i)) {
      _mm512_stream_si512(reinterpret_cast<__m512i*>(dst + i), _mm512_loadu_si512(src + i));
    }
  }
};

// NOLINTEND(portability-simd-intrinsics)
#endif

template <typename Set>
void Stream(std::byte* dst, const std::byte* src, size_t bytes) {
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(dst) % kCacheLine);
  const size_t tail = (bytes - head) % kCacheLine;
  if (head != 0) std::memcpy(dst, src, head);
  Set::StreamLines(dst + head, src + head, bytes - head - tail);
  if (tail != 0) std::memcpy(dst + bytes - tail, src + bytes - tail, tail);
}

// Integers are added and multiplied as `Wrapping`, their unsigned twin.
template <typename Set, typename T, typename Wrapping = T>
Kernels KernelsOf(Op op) {
  Kernels kernels{.combine = Set::template Combine<Apply<Wrapping, Op::kSum>>,
                  .stream = Stream<Set>};
  if (op == Op::kProd) kernels.combine = Set::template Combine<Apply<Wrapping, Op::kProd>>;
  if (op == Op::kMax) kernels.combine = Set::template Combine<Apply<T, Op::kMax>>;
  if (op == Op::kMin) kernels.combine = Set::template Combine<Apply<T, Op::kMin>>;
  if constexpr (std::is_integral_v<T>) {
    if (op == Op::kBand) kernels.combine = Set::template Combine<Apply<Wrapping, Op::kBand>>;
    if (op == Op::kBor) kernels.combine = Set::template Combine<Apply<Wrapping, Op::kBor>>;
    if (op == Op::kBxor) kernels.combine = Set::template Combine<Apply<Wrapping, Op::kBxor>>;
  }
  if (op != Op::kAvg) return kernels;
  if constexpr (std::is_floating_point_v<T>) {
    kernels.load = Set::template Convert<Scale<T>>;
    kernels.finish = Set::template Convert<Divide<T>>;
  } else if constexpr (sizeof(T) < sizeof(double)) {
    kernels.finish = Set::template Convert<DivideNarrow<T>>;
  } else {
    kernels.finish = Portable::Convert<Divide<T>>;
  }
  return kernels;
}

template <typename Set, typename Load, typename Finish>
Kernels HalfKernels(Op op) {
  Kernels kernels = KernelsOf<Set, float>(op);
  kernels.load = Set::template Convert<Load>;
  kernels.finish = Set::template Convert<Finish>;
  return kernels;
}

template <typename Set>
Kernels Select(DataType type, Op op) {
  switch (type) {
    case DataType::kInt8:
      return KernelsOf<Set, int8_t, uint8_t>(op);
    case DataType::kUint8:
      return KernelsOf<Set, uint8_t>(op);
    case DataType::kInt16:
      return KernelsOf<Set, int16_t, uint16_t>(op);
    case DataType::kUint16:
      return KernelsOf<Set, uint16_t>(op);
    case DataType::kInt32:
      return KernelsOf<Set, int32_t, uint32_t>(op);
    case DataType::kUint32:
      return KernelsOf<Set, uint32_t>(op);
    case DataType::kInt64:
      return KernelsOf<Set, int64_t, uint64_t>(op);
    case DataType::kUint64:
      return KernelsOf<Set, uint64_t>(op);
    case DataType::kFloat16:
      return HalfKernels<Set, LoadFloat16, FinishFloat16>(op);
    case DataType::kBfloat16:
      return HalfKernels<Set, LoadBfloat16, FinishBfloat16>(op);
    case DataType::kFloat32:
      return KernelsOf<Set, float>(op);
    case DataType::kFloat64:
      break;
  }
  return KernelsOf<Set, double>(op);
}

Kernels Select([[maybe_unused]] Isa isa, DataType type, Op op) {
#if defined(__x86_64__)
  if (isa == Isa::kAvx512) return Select<Avx512>(type, op);
  if (isa == Isa::kAvx2) return Select<Avx2>(type, op);
#endif
  return Select<Portable>(type, op);
}

DataType AccumulatorOf(const Signature& signature) {
  const bool half = signature.type == DataType::kFloat16 || signature.type == DataType::kBfloat16;
  return half && Reduces(signature.kind) ? DataType::kFloat32 : signature.type;
}

}  // namespace

Isa BestIsa() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    return Isa::kAvx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c")) return Isa::kAvx2;
#endif
  return Isa::kPortable;
}

void FinishStreaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

// The kernels of an average scale on the way in, and with a divisor of 1 only round on the way out.
void Premultiply(DataType type, std::byte* dst, const std::byte* src, size_t count, double factor) {
  const Kernels kernels = Select(BestIsa(), type, Op::kAvg);
  const DefaultFloatMode mode;
  const size_t size = SizeOf(type);
  if (size >= sizeof(float)) {
    kernels.load(dst, src, count, factor);
    return;
  }
  alignas(kCacheLine) std::array<float, 512> block;  // NOLINT(*-member-init): written first.
  for (size_t done = 0; done < count; done += block.size()) {
    const size_t now = std::min(block.size(), count - done);
    kernels.load(block.data(), src + (done * size), now, factor);
    kernels.finish(dst + (done * size), block.data(), now, 1);
  }
}

Reducer::Reducer(const Signature& signature, int ranks, Isa isa)
    : kernels_(Select(isa, signature.type, signature.op)),
      type_(signature.type),
      accumulator_(AccumulatorOf(signature)),
      shift_(std::countr_zero(SizeOf(type_))),
      accumulator_shift_(std::countr_zero(SizeOf(accumulator_))) {
  if (!Reduces(signature.kind)) {
    kernels_ = {.stream = kernels_.stream};
  } else if (signature.op == Op::kAvg) {
    if (kernels_.load != nullptr) scale_ = 1.0 / std::bit_ceil(static_cast<unsigned>(ranks));
    divisor_ = ranks * scale_;
  }
}

void Reducer::Copy(Target dst, Source src, size_t count) const {
  if (!Converts(src.form, dst.form)) {
    if (dst.streamed) {
      kernels_.stream(dst.data, src.data, count << Shift(dst.form));
    } else {
      std::memcpy(dst.data, src.data, count << Shift(dst.form));
    }
    return;
  }
  const DefaultFloatMode mode;
  if (src.form == Buffer::kInput) {
    kernels_.load(dst.data, src.data, count, scale_);
  } else {
    kernels_.finish(dst.data, src.data, count, divisor_);
  }
}

void Reducer::Combine(Target dst, Source a, Source b, size_t count) const {
  const DefaultFloatMode mode;
  if (kernels_.finish == nullptr && !dst.streamed) {
    kernels_.combine(dst.data, a.data, b.data, count);
  } else {
    CombineInBlocks(dst, a, b, count);
  }
}

// Converts, combines and converts again, a block at a time, within the first-level cache.
void Reducer::CombineInBlocks(Target dst, Source a, Source b, size_t count) const {
  using Block = std::array<std::byte, 2048>;
  alignas(kCacheLine) Block left;   // NOLINT(*-member-init): written before it is read.
  alignas(kCacheLine) Block right;  // NOLINT(*-member-init)
  const size_t most = sizeof(Block) >> accumulator_shift_;
  const bool direct = !dst.streamed && !Converts(Buffer::kScratch, dst.form);
  for (size_t done = 0; done < count; done += most) {
    const size_t now = std::min(most, count - done);
    const auto load = [&](Source source, Block& block) -> const std::byte* {
      const std::byte* data = source.data + (done << Shift(source.form));
      if (!Converts(source.form, Buffer::kScratch)) return data;
      kernels_.load(block.data(), data, now, scale_);
      return block.data();
    };
    std::byte* out = dst.data + (done << Shift(dst.form));
    kernels_.combine(direct ? out : left.data(), load(a, left), load(b, right), now);
    if (!direct) Copy({out, dst.form, dst.streamed}, {left.data(), Buffer::kScratch}, now);
  }
}

}  // namespace muster::collectives
