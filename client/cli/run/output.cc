#include "client/cli/run/output.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "proto/net/loop.h"

namespace muster::cli {
namespace {

constexpr size_t kLongestLine = 1 << 20;

bool WriteAll(int fd, absl::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd room{.fd = fd, .events = POLLOUT};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

// The length of the first line, or 0. A lone '\r' ends one too, which keeps progress bars moving.
size_t LineLength(absl::string_view text) {
  const size_t end = text.find_first_of("\r\n");
  if (end == absl::string_view::npos) return 0;
  if (text[end] == '\n') return end + 1;
  if (end + 1 == text.size()) return 0;
  return text[end + 1] == '\n' ? end + 2 : end + 1;
}

}  // namespace

PrefixedOutput::~PrefixedOutput() {
  if (thread_.joinable()) thread_.join();
}

absl::StatusOr<net::ForkClosedFd> PrefixedOutput::AddPipe(std::string prefix, int destination) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) {
    return absl::ResourceExhaustedError("no pipe for its output: " + net::ErrorText(errno));
  }
  streams_.push_back({net::ForkClosedFd(ends[0]), destination, std::move(prefix)});
  return net::ForkClosedFd(ends[1]);
}

void PrefixedOutput::Start() {
  thread_ = net::StartThread("muster-output", [this] { CopyAll(); });
}

void PrefixedOutput::CopyAll() {
  std::vector<pollfd> pipes;
  for (const Stream& stream : streams_)
    pipes.push_back({.fd = stream.pipe.get(), .events = POLLIN});
  for (size_t open = pipes.size(); open > 0;) {
    if (poll(pipes.data(), pipes.size(), -1) < 0) continue;
    for (size_t i = 0; i < pipes.size(); ++i) {
      if (pipes[i].revents == 0 || CopySome(streams_[i])) continue;
      streams_[i].pipe =
          net::ForkClosedFd();  // A rank that writes on gets SIGPIPE, as in any pipeline.
      pipes[i].fd = -1;
      --open;
    }
  }
}

bool PrefixedOutput::CopySome(Stream& stream) {
  char buffer[1 << 16];
  const ssize_t got = read(stream.pipe.get(), buffer, sizeof buffer);
  if (got > 0) stream.partial.append(buffer, got);

  std::string lines;
  absl::string_view rest = stream.partial;
  while (const size_t length = LineLength(rest)) {
    absl::StrAppend(&lines, stream.prefix, rest.substr(0, length));
    rest.remove_prefix(length);
  }
  if (rest.size() >= kLongestLine || (got <= 0 && !rest.empty())) {
    absl::StrAppend(&lines, stream.prefix, rest, "\n");
    rest = {};
  }
  stream.partial.erase(0, stream.partial.size() - rest.size());
  return WriteAll(stream.destination, lines) && got > 0;
}

}  // namespace muster::cli
