#include "tests/unit/collectives/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <type_traits>

namespace muster::collectives {
namespace {

template <typename T>
T Get(const Bytes& buffer, size_t index) {
  T value;
  std::memcpy(&value, &buffer[index * sizeof(T)], sizeof(T));
  return value;
}

template <typename T>
void Put(T value, Bytes& buffer, size_t index) {
  std::memcpy(&buffer[index * sizeof(T)], &value, sizeof(T));
}

// A 16-bit floating format, by its definition.
struct Half {
  explicit Half(DataType type)
      : fraction_bits(type == DataType::kFloat16 ? 10 : 7),
        bias(type == DataType::kFloat16 ? 15 : 127),
        one(1 << fraction_bits),
        infinity(((2 * bias) + 1) * one) {}

  double Decode(uint16_t bits) const {
    const int magnitude = bits % 0x8000;
    const int exponent = magnitude / one;
    double value = std::ldexp((magnitude % one) + (exponent == 0 ? 0 : one),
                              std::max(exponent, 1) - bias - fraction_bits);
    if (magnitude >= infinity) value = magnitude == infinity ? INFINITY : NAN;
    return bits >= 0x8000 ? -value : value;
  }

  uint16_t Encode(double value) const {
    if (std::isnan(value)) return infinity + (one / 2);
    const double magnitude = std::min(std::abs(value), 0x1p200);
    const int exponent = std::max(std::ilogb(magnitude), 1 - bias);
    const auto steps = std::lrint(std::ldexp(magnitude, fraction_bits - exponent));
    const auto bits = std::min<int64_t>((int64_t{exponent + bias - 1} * one) + steps, infinity);
    return bits + (std::signbit(value) ? 0x8000 : 0);
  }

  int fraction_bits;
  int bias;
  int one;
  int infinity;
};

template <typename Function>
void WithInteger(DataType type, Function function) {
  if (type == DataType::kInt8) function(int8_t{});
  if (type == DataType::kUint8) function(uint8_t{});
  if (type == DataType::kInt16) function(int16_t{});
  if (type == DataType::kUint16) function(uint16_t{});
  if (type == DataType::kInt32) function(int32_t{});
  if (type == DataType::kUint32) function(uint32_t{});
  if (type == DataType::kInt64) function(int64_t{});
  if (type == DataType::kUint64) function(uint64_t{});
}

template <typename T>
T Apply(Op op, T a, T b) {
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  if constexpr (std::is_integral_v<T>) {
    if (op == Op::kBand) return static_cast<T>(a & b);
    if (op == Op::kBor) return static_cast<T>(a | b);
    if (op == Op::kBxor) return static_cast<T>(a ^ b);
  }
  if (op == Op::kMax) return std::max(a, b);
  if (op == Op::kMin) return std::min(a, b);
  return static_cast<T>(op == Op::kProd ? static_cast<Wide>(a) * static_cast<Wide>(b)
                                        : static_cast<Wide>(a) + static_cast<Wide>(b));
}

template <typename T, typename Load>
T Fold(Op op, const std::vector<Bytes>& inputs, Load load) {
  T result = load(inputs[0]);
  for (size_t rank = 1; rank < inputs.size(); ++rank) {
    result = Apply<T>(op, result, load(inputs[rank]));
  }
  return op == Op::kAvg ? static_cast<T>(result / static_cast<T>(inputs.size())) : result;
}

Bytes ReduceAll(DataType type, Op op, const std::vector<Bytes>& inputs) {
  Bytes result(inputs[0].size());
  const size_t count = result.size() / SizeOf(type);
  WithInteger(type, [&]<typename T>(T) {
    for (size_t i = 0; i < count; ++i) {
      Put(Fold<T>(op, inputs, [&](const Bytes& input) { return Get<T>(input, i); }), result, i);
    }
  });
  for (size_t i = 0; i < count && IsFloating(type); ++i) {
    const auto load = [&](const Bytes& input) { return LoadElement(type, input, i); };
    StoreElement(type, Fold<double>(op, inputs, load), result, i);
  }
  return result;
}

}  // namespace

void StoreElement(DataType type, double value, Bytes& buffer, size_t index) {
  if (type == DataType::kFloat64) {
    Put(value, buffer, index);
  } else if (type == DataType::kFloat32) {
    Put(static_cast<float>(value), buffer, index);
  } else {
    Put(Half(type).Encode(value), buffer, index);
  }
}

double LoadElement(DataType type, const Bytes& buffer, size_t index) {
  if (type == DataType::kFloat64) return Get<double>(buffer, index);
  if (type == DataType::kFloat32) return Get<float>(buffer, index);
  return Half(type).Decode(Get<uint16_t>(buffer, index));
}

std::vector<Bytes> MakeInputs(const Signature& signature, int size) {
  const Kind kind = signature.kind;
  const bool blocks =
      kind == Kind::kReduceScatter || kind == Kind::kAllToAll || kind == Kind::kScatter;
  const size_t count = signature.count * (blocks ? size : 1);
  constexpr std::array kFactors = {1.0, -1.0, 2.0, 0.5};
  std::minstd_rand random(signature.count + size);
  std::vector<Bytes> inputs(size);
  for (Rank rank = 0; rank < size; ++rank) {
    if ((kind == Kind::kBroadcast || kind == Kind::kScatter) && rank != signature.root) continue;
    Bytes& input = inputs[rank];
    input.resize(count * SizeOf(signature.type));
    if (!IsFloating(signature.type) || !Reduces(kind)) {
      std::ranges::generate(input, [&] { return static_cast<std::byte>(random() >> 8U); });
      continue;
    }
    for (size_t i = 0; i < count; ++i) {
      const double term = static_cast<double>(random() % 201) - 100;
      StoreElement(signature.type, signature.op == Op::kProd ? kFactors[random() % 4] : term, input,
                   i);
    }
  }
  return inputs;
}

std::vector<std::pair<DataType, Op>> EveryReduction() {
  std::vector<std::pair<DataType, Op>> reductions;
  for (size_t number = 0; number < kTypeSizes.size(); ++number) {
    const auto type = static_cast<DataType>(number);
    for (const Op op :
         {Op::kSum, Op::kProd, Op::kMax, Op::kMin, Op::kAvg, Op::kBand, Op::kBor, Op::kBxor}) {
      if (!IsBitwise(op) || !IsFloating(type)) reductions.emplace_back(type, op);
    }
  }
  return reductions;
}

std::vector<Bytes> Reference(const Signature& signature, const std::vector<Bytes>& inputs) {
  const Kind kind = signature.kind;
  const auto block = static_cast<ptrdiff_t>(signature.count * SizeOf(signature.type));
  const Bytes reduced = Reduces(kind) ? ReduceAll(signature.type, signature.op, inputs) : Bytes();
  std::vector<Bytes> outputs(inputs.size());
  for (Rank rank = 0; rank < std::ssize(inputs); ++rank) {
    Bytes& output = outputs[rank];
    const auto append = [&](const Bytes& from, int index) {
      output.insert(output.end(), from.begin() + (index * block),
                    from.begin() + ((index + 1) * block));
    };
    const bool is_root = rank == signature.root;
    if (kind == Kind::kAllReduce || (kind == Kind::kReduce && is_root)) append(reduced, 0);
    if (kind == Kind::kReduceScatter) append(reduced, rank);
    if (kind == Kind::kBroadcast) append(inputs[signature.root], 0);
    if (kind == Kind::kScatter) append(inputs[signature.root], rank);
    for (const Bytes& input : inputs) {
      if (kind == Kind::kAllGather || (kind == Kind::kGather && is_root)) append(input, 0);
      if (kind == Kind::kAllToAll) append(input, rank);
    }
  }
  return outputs;
}

}  // namespace muster::collectives
