#include "client/cli/bench/pattern.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

namespace muster::cli {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are the low bytes of a word");

// Inputs repeat, which bounds the cost of the reference. A prime, so that a chunk in the wrong
// place does not line up.
constexpr size_t kPeriod = 8191;

// The finaliser of SplitMix64.
uint64_t Hash(int rank, size_t index) {
  uint64_t x = (static_cast<uint64_t>(rank) * kPeriod + index + 1) * 0x9E3779B97F4A7C15U;
  x = (x ^ x >> 30U) * 0xBF58476D1CE4E5B9U;
  x = (x ^ x >> 27U) * 0x94D049BB133111EBU;
  return x ^ x >> 31U;
}

uint64_t SignBit(const ElementType& type) { return uint64_t{1} << (8 * type.bytes - 1); }

// Cuts to the type's width, and extends its sign.
uint64_t Wrap(uint64_t value, const ElementType& type) {
  value &= 2 * SignBit(type) - 1;
  return type.is_signed ? (value ^ SignBit(type)) - SignBit(type) : value;
}

// Rounds to the nearest value of an IEEE type, which must not overflow.
uint64_t EncodeFloat(double value, const ElementType& type) {
  if (value == 0) return 0;
  const auto mantissa_bits = static_cast<unsigned>(type.mantissa_bits);
  const int least_exponent = 2 - static_cast<int>(SignBit(type) >> (mantissa_bits + 1));
  const int exponent = std::max(std::ilogb(value), least_exponent);
  // Its leading one carries into the exponent field.
  const auto significand = static_cast<uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), type.mantissa_bits - exponent)));
  return (value < 0 ? SignBit(type) : 0) +
         (static_cast<uint64_t>(exponent - least_exponent) << mantissa_bits) + significand;
}

template <typename T>
T Combine(muster_op op, T a, T b) {
  if (op == MUSTER_PROD) return a * b;
  if (op == MUSTER_MAX) return std::max(a, b);
  if (op == MUSTER_MIN) return std::min(a, b);
  return a + b;
}

}  // namespace

uint64_t Pattern::IntegerInput(int rank, size_t index) const {
  // Even factors would soon wrap a product to zero.
  return Wrap(Hash(rank, index) | (op_ == MUSTER_PROD ? 1U : 0U), type_);
}

uint64_t Pattern::IntegerResult(size_t index) const {
  const muster_op op = op_.value_or(MUSTER_SUM);
  // Flipping the top bit puts signed values in unsigned order.
  const bool ordered = op == MUSTER_MAX || op == MUSTER_MIN;
  const uint64_t flip = type_.is_signed && ordered ? uint64_t{1} << 63U : 0;
  uint64_t result = IntegerInput(0, index) ^ flip;
  for (int rank = 1; rank < ranks_; ++rank) {
    result = Combine(op, result, IntegerInput(rank, index) ^ flip);
  }
  result = Wrap(result ^ flip, type_);
  if (op != MUSTER_AVG) return result;
  return type_.is_signed ? static_cast<uint64_t>(static_cast<int64_t>(result) / ranks_)
                         : result / static_cast<uint64_t>(ranks_);
}

double Pattern::FloatInput(int rank, size_t index) const {
  const uint64_t hash = Hash(rank, index);
  const double sign = hash >> 63U == 0 ? 1 : -1;
  if (op_ == MUSTER_MAX || op_ == MUSTER_MIN) return sign * static_cast<double>(hash % 256 + 1);
  if (op_ != MUSTER_PROD) return sign * static_cast<double>(hash % 8 + 1) / 4;
  // For each element, four ranks scale the product; the others only turn its sign.
  constexpr std::array<double, 4> kFactors = {0.5, 1.5, 2, 3};
  const bool scales = (static_cast<size_t>(rank) + index) % static_cast<size_t>(ranks_) < 4;
  return scales ? sign * kFactors[hash % kFactors.size()] : sign;
}

double Pattern::FloatResult(size_t index) const {
  double result = FloatInput(0, index);
  for (int rank = 1; rank < ranks_; ++rank) {
    result = Combine(op_.value_or(MUSTER_SUM), result, FloatInput(rank, index));
  }
  return op_ == MUSTER_AVG ? result / ranks_ : result;
}

uint64_t Pattern::Element(int source, size_t index) const {
  if (!op_ || type_.mantissa_bits == 0) {
    return source == kReduced ? IntegerResult(index) : IntegerInput(source, index);
  }
  return EncodeFloat(source == kReduced ? FloatResult(index) : FloatInput(source, index), type_);
}

bool Pattern::Close(uint64_t got, uint64_t expected) const {
  const uint64_t ulps = op_ == MUSTER_AVG && type_.mantissa_bits > 0 ? 2 : 0;
  return std::max(got, expected) - std::min(got, expected) <= ulps;
}

void Pattern::Fill(std::byte* out, int source, size_t first, size_t count) const {
  for (size_t i = 0; i < std::min(count, kPeriod); ++i) {
    const uint64_t element = Element(source, (first + i) % kPeriod);
    std::memcpy(out + (i * type_.bytes), &element, type_.bytes);
  }
  for (size_t done = kPeriod; done < count; done += kPeriod) {
    std::memcpy(out + (done * type_.bytes), out, std::min(kPeriod, count - done) * type_.bytes);
  }
}

size_t Pattern::CountWrong(const std::byte* got, int source, size_t first, size_t count) const {
  std::vector<std::byte> expected(std::min(count, kPeriod) * type_.bytes);
  Fill(expected.data(), source, first, std::min(count, kPeriod));
  size_t wrong = 0;
  for (size_t done = 0; done < count; done += kPeriod) {
    const std::byte* piece = got + (done * type_.bytes);
    const size_t bytes = std::min(kPeriod, count - done) * type_.bytes;
    if (std::memcmp(piece, expected.data(), bytes) == 0) continue;
    for (size_t at = 0; at < bytes; at += type_.bytes) {
      uint64_t have = 0;
      uint64_t want = 0;
      std::memcpy(&have, piece + at, type_.bytes);
      std::memcpy(&want, &expected[at], type_.bytes);
      if (!Close(have, want)) ++wrong;
    }
  }
  return wrong;
}

}  // namespace muster::cli
