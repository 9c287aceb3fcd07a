#include "proto/wire/framing.h"

#include <bit>
#include <cstring>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/quiet_parse.h"

namespace muster::proto {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint16_t kFramingVersion = 1;
constexpr absl::string_view kPreamble("MSTR\1\0\1\0\0\0\0\0\r\n\r\n", 16);
constexpr absl::string_view kMagic = kPreamble.substr(0, 4);

template <typename T>
T Load(absl::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(value));
  return value;
}

absl::StatusOr<bool> CheckPreamble(absl::string_view bytes) {
  if (!absl::StartsWith(kMagic, bytes.substr(0, kMagic.size()))) {
    return absl::InvalidArgumentError(
        absl::StrCat(absl::StartsWith(bytes, "HTTP") ? "a web server" : "another program",
                     " answered, not Muster (\"", absl::CHexEscape(bytes.substr(0, 16)), "\")"));
  }
  if (bytes.size() < kPreamble.size()) return false;
  const auto newest = Load<uint16_t>(bytes, 4);
  const auto oldest = Load<uint16_t>(bytes, 6);
  if (kFramingVersion < oldest || kFramingVersion > newest) {
    return absl::UnimplementedError(absl::StrCat("it speaks wire versions ", oldest, " to ", newest,
                                                 ", and this Muster ", kFramingVersion));
  }
  return true;
}

}  // namespace

Payload Encode(const v1::Frame& frame) {
  return std::make_shared<const std::string>(frame.SerializeAsString());
}

absl::string_view Preamble() { return kPreamble; }

FrameHeader EncodeHeader(size_t length, uint32_t stream) {
  return std::bit_cast<FrameHeader>(std::array{static_cast<uint32_t>(length), stream});
}

void Decoder::Feed(absl::string_view bytes) {
  buffer_.erase(0, start_);
  start_ = 0;
  buffer_.append(bytes.data(), bytes.size());
}

absl::StatusOr<bool> Decoder::Next(uint32_t& stream, v1::Frame& frame) {
  if (!greeted_) {
    if (auto whole = CheckPreamble(unread()); !whole.ok() || !*whole) return whole;
    greeted_ = true;
    start_ += kPreamble.size();
  }
  const absl::string_view bytes = unread();
  if (bytes.size() < sizeof(FrameHeader)) return false;
  const size_t length = Load<uint32_t>(bytes, 0);
  if (length > limit_) {
    return absl::InvalidArgumentError(
        absl::StrCat("a frame of ", length, " bytes is over the limit of ", limit_));
  }
  if (bytes.size() < sizeof(FrameHeader) + length) return false;
  stream = Load<uint32_t>(bytes, 4);
  if (!ParseQuietly({bytes.data() + sizeof(FrameHeader), length}, frame)) {
    return absl::InvalidArgumentError("a frame is malformed");
  }
  start_ += sizeof(FrameHeader) + length;
  if (start_ == buffer_.size()) {
    std::string().swap(buffer_);
    start_ = 0;
  }
  return true;
}

size_t Decoder::wanted() const {
  const absl::string_view bytes = unread();
  if (!greeted_) return kPreamble.size() + sizeof(FrameHeader) - bytes.size();
  if (bytes.size() < sizeof(FrameHeader)) return sizeof(FrameHeader) - bytes.size();
  return sizeof(FrameHeader) + Load<uint32_t>(bytes, 0) - bytes.size();
}

}  // namespace muster::proto
