#include "collectives/transport/ofi/sideband.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace muster::collectives::ofi {
namespace {

template <typename Record>
bool Consume(std::string& bytes, Record& record) {
  if (bytes.size() < sizeof(record)) return false;
  std::memcpy(&record, bytes.data(), sizeof(record));
  bytes.erase(0, sizeof(record));
  return true;
}

}  // namespace

Sideband::Sideband(Fd socket, const Greeting& greeting) : socket_(std::move(socket)) {
  const int on = 1;
  setsockopt(fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  Write(&greeting, sizeof(greeting));
}

// No more than a few records are ever unread, so a write that falls short has no peer left.
void Sideband::Write(const void* data, size_t size) {
  if (writing_ &&
      send(fd(), data, size, MSG_NOSIGNAL | MSG_DONTWAIT) != static_cast<ssize_t>(size)) {
    EndWriting();
  }
}

void Sideband::Read() {
  std::array<char, 512> buffer;
  while (!ended_.has_value()) {
    const ssize_t size = recv(fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (size <= 0) {
      ended_ = Clock::now();
      return;
    }
    unparsed_.append(buffer.data(), size);
    if (Greeting first; !greeting_.has_value() && Consume(unparsed_, first)) greeting_ = first;
    while (greeting_.has_value() && Consume(unparsed_, tally_)) {
    }
  }
}

void Sideband::EndWriting() {
  if (std::exchange(writing_, false)) shutdown(fd(), SHUT_WR);
}

}  // namespace muster::collectives::ofi
