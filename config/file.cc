#include "config/file.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <boost/locale/encoding_utf.hpp>
#include <cerrno>
#include <chrono>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "config/text.h"

namespace muster::config {
namespace {

// A rank table of a million ranks is the largest text that anyone has reason to name.
constexpr size_t kMaxTextBytes = size_t{256} << 20;
constexpr size_t kMaxSecretBytes = size_t{1} << 20;
constexpr std::chrono::seconds kPipeTimeout{10};

absl::Status CannotRead(const std::string& path, absl::string_view why,
                        absl::StatusCode code = absl::StatusCode::kInvalidArgument) {
  return {code, absl::StrCat("cannot read ", path, ": ", why)};
}

absl::Status CannotRead(const std::string& path, int error) {
  return CannotRead(
      path, std::generic_category().message(error),
      error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kInvalidArgument);
}

// The conversion drops whatever is not UTF-8. ASCII that was saved as UTF-16 is valid UTF-8, but
// has NULs, which no text has.
bool IsUtf8Text(absl::string_view bytes) {
  return !absl::StrContains(bytes, '\0') &&
         boost::locale::conv::utf_to_utf<char>(bytes.begin(), bytes.end()) == bytes;
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes) {
  // Without O_NONBLOCK, opening a pipe that has no writer would block for ever.
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return CannotRead(path, errno);
  const absl::Cleanup close_file = [fd] { close(fd); };
  const auto deadline = std::chrono::steady_clock::now() + kPipeTimeout;
  std::string bytes;
  std::array<char, 16384> block{};
  while (bytes.size() <= max_bytes) {
    pollfd input{.fd = fd, .events = POLLIN};
    if (poll(&input, 1, /*timeout=*/100) <= 0) {
      if (std::chrono::steady_clock::now() < deadline) continue;
      return CannotRead(path, absl::StrCat("the pipe did not end in ", kPipeTimeout.count(), " s"));
    }
    const ssize_t count = read(fd, block.data(), block.size());
    if (count == 0) return bytes;
    if (count > 0) bytes.append(block.data(), count);
    if (count < 0 && errno != EAGAIN && errno != EINTR) return CannotRead(path, errno);
  }
  return CannotRead(path, absl::StrCat("it has more than ", max_bytes, " bytes"),
                    absl::StatusCode::kOutOfRange);
}

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  const absl::StatusOr<std::string> bytes = ReadFile(path, kMaxTextBytes);
  if (!bytes.ok()) return bytes.status();
  if (!IsUtf8Text(*bytes)) return CannotRead(path, "it is not UTF-8 text; save it as UTF-8");
  return absl::StrReplaceAll(absl::StripPrefix(*bytes, kByteOrderMark),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

absl::StatusOr<std::string> ReadSecretFile(const std::string& path) {
  const absl::StatusOr<std::string> bytes = ReadFile(path, kMaxSecretBytes);
  if (!bytes.ok()) return bytes.status();
  return std::string(WithoutLineEnding(*bytes));
}

absl::string_view WithoutLineEnding(absl::string_view secret) {
  return absl::StripSuffix(absl::StripSuffix(secret, "\n"), "\r");
}

bool IsPaddedSecret(absl::string_view secret) {
  return IsUtf8Text(secret) && Trim(absl::StripPrefix(secret, kByteOrderMark)) != secret;
}

}  // namespace muster::config
