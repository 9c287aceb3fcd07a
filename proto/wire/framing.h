// The bytes of a control connection: a preamble each way, then frames.
//
//   preamble  "MSTR", u16 newest and u16 oldest framing version, u32 feature bits, "\r\n\r\n"
//   frame     u32 length, u32 stream, a v1::Frame of that length
//
// Integers are little-endian. The blank line makes a web server answer, and so give itself away.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/wire.pb.h"

namespace muster::proto {

// The version of what ranks say to each other, data included. All ranks of a job must agree on it.
inline constexpr uint32_t kProtocol = 1;

inline constexpr size_t kMaxFrameBytes = size_t{16} << 20;
inline constexpr size_t kMaxStrangerFrameBytes = size_t{64} << 10;
inline constexpr size_t kMaxStoreValueBytes = size_t{8} << 20;

// A rank's frames have a stream of their own. From a root, this one addresses all of a connection.
inline constexpr uint32_t kAllStreams = 0;

// Begins a v1::Setting value that is the hash of the real value, which was too long.
inline constexpr char kHashedSettingPrefix[] = "sha256:";

// An encoded frame, shared by every connection that sends it.
using Payload = std::shared_ptr<const std::string>;
Payload Encode(const v1::Frame& frame);

absl::string_view Preamble();
using FrameHeader = std::array<char, 8>;
FrameHeader EncodeHeader(size_t length, uint32_t stream);

// Holds no more memory than the bytes that it was fed.
class Decoder {
 public:
  void Feed(absl::string_view bytes);
  // False when more bytes are needed. Errors are final: Unimplemented for another framing version,
  // else InvalidArgument.
  absl::StatusOr<bool> Next(uint32_t& stream, v1::Frame& frame);
  // How much may be read without passing the end of the next frame.
  size_t wanted() const;
  void set_limit(size_t bytes) { limit_ = bytes; }

 private:
  absl::string_view unread() const { return absl::string_view(buffer_).substr(start_); }

  std::string buffer_;
  size_t start_ = 0;
  size_t limit_ = kMaxStrangerFrameBytes;
  bool greeted_ = false;
};

}  // namespace muster::proto
