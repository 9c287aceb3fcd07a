#include "client/cli/run/output.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "client/cli/run/last_words.h"
#include "proto/net/loop.h"

namespace muster::cli {
namespace {

constexpr size_t kLongestLine = 1 << 20;
constexpr int kTailTries = 50;

// The length of the first line, or 0. A lone '\r' ends one too, which keeps progress bars moving.
size_t LineLength(absl::string_view text) {
  const size_t end = text.find_first_of("\r\n");
  if (end == absl::string_view::npos) return 0;
  if (text[end] == '\n') return end + 1;
  if (end + 1 == text.size()) return 0;
  return text[end + 1] == '\n' ? end + 2 : end + 1;
}

}  // namespace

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

std::string PrefixedOutput::Tail(const std::string& prefix, int destination) {
  const Stream& stream = *std::ranges::find_if(streams_, [&](const Stream& each) {
    return each.prefix == prefix && each.destination == destination;
  });
  for (int tries = 0;; ++tries, std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    const std::scoped_lock lock(mutex_);
    int unread = 0;
    ioctl(stream.pipe.get(), FIONREAD, &unread);
    if (unread == 0 || tries == kTailTries) return stream.tail;
  }
}

void PrefixedOutput::CopyAll() {
  std::vector<pollfd> pipes;
  for (const Stream& stream : streams_)
    pipes.push_back({.fd = stream.pipe.get(), .events = POLLIN});
  for (size_t open = pipes.size(); open > 0;) {
    if (poll(pipes.data(), pipes.size(), -1) < 0) continue;
    for (size_t i = 0; i < pipes.size(); ++i) {
      if (pipes[i].revents == 0 || CopySome(streams_[i])) continue;
      const std::scoped_lock lock(mutex_);
      streams_[i].pipe =
          net::ForkClosedFd();  // A rank that writes on gets SIGPIPE, as in any pipeline.
      pipes[i].fd = -1;
      --open;
    }
  }
}

bool PrefixedOutput::CopySome(Stream& stream) {
  char buffer[1 << 16];
  std::unique_lock lock(mutex_);
  const ssize_t got = read(stream.pipe.get(), buffer, sizeof buffer);
  if (got > 0) {
    stream.partial.append(buffer, got);
    stream.tail.append(buffer, got);
    stream.tail.erase(0, stream.tail.size() - std::min(stream.tail.size(), kTailBytes));
  }
  lock.unlock();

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
