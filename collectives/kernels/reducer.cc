#include "collectives/kernels/reducer.h"

#include <algorithm>
#include <array>
#include <bit>

#include "collectives/kernels/float_mode.h"

namespace muster::collectives {
namespace {

DataType AccumulatorOf(const Signature& signature) {
  const bool half = signature.type == DataType::kFloat16 || signature.type == DataType::kBfloat16;
  return half && Reduces(signature.kind) ? DataType::kFloat32 : signature.type;
}

}  // namespace

// The kernels of an average scale on the way in, and with a divisor of 1 only round on the way out.
void Premultiply(DataType type, std::byte* dst, const std::byte* src, size_t count, double factor) {
  const Kernels kernels = SelectKernels(BestIsa(), type, Op::kAvg);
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
    : kernels_(SelectKernels(isa, signature.type, signature.op)),
      type_(signature.type),
      accumulator_(AccumulatorOf(signature)),
      shift_(std::countr_zero(SizeOf(type_))),
      accumulator_shift_(std::countr_zero(SizeOf(accumulator_))) {
  if (!Reduces(signature.kind)) {
    kernels_ = {.copy_long = kernels_.copy_long, .stream = kernels_.stream};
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
      kernels_.Copy(dst.data, src.data, count << Shift(dst.form));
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
  for (size_t done = 0, now = 0; done < count; done += now) {
    std::byte* out = dst.data + (done << Shift(dst.form));
    // A block ends at a cache line, since only whole lines can be written past the caches.
    const size_t past_line = (reinterpret_cast<uintptr_t>(out) % kCacheLine) >> Shift(dst.form);
    now = std::min(most - past_line, count - done);
    const auto load = [&](Source source, Block& block) -> const std::byte* {
      const std::byte* data = source.data + (done << Shift(source.form));
      if (!Converts(source.form, Buffer::kScratch)) return data;
      kernels_.load(block.data(), data, now, scale_);
      return block.data();
    };
    kernels_.combine(direct ? out : left.data(), load(a, left), load(b, right), now);
    if (!direct) Copy({out, dst.form, dst.streamed}, {left.data(), Buffer::kScratch}, now);
  }
}

}  // namespace muster::collectives
