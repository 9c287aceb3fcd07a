#include "collectives/transport/ofi/sideband.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <utility>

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

Sideband::Sideband(Fd socket, const Introduction& own) : socket_(std::move(socket)) {
  const int on = 1;
  setsockopt(fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  Greeting greeting{.mailbox = own.mailbox, .protocol = own.protocol};
  for (const RailRecord& rail : own.rails) {
    if (greeting.rails < Greeting::kRails) {
      greeting.records[greeting.rails++] = rail;
    } else {
      further_rails_.push_back(rail);
    }
  }
  Write(std::as_bytes(std::span(&greeting, 1)));
}

// The peer reads at least once for every kWindow messages, so the socket's buffer never fills, and
// a write that falls short has no peer left.
void Sideband::Write(std::span<const std::byte> bytes) {
  if (writing_ &&
      send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT) != std::ssize(bytes)) {
    EndWriting();
  }
}

bool Sideband::Read() {
  bool news = false;
  std::array<char, 512> buffer;
  while (!ended_) {
    const ssize_t size = recv(fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) break;
    news = true;
    if (size <= 0) {
      ended_by_peer_ = size == 0 || errno == ECONNRESET;
      ended_ = true;
    } else {
      unparsed_.append(buffer.data(), size);
      Parse();
    }
  }
  return news;
}

void Sideband::Parse() {
  if (Greeting greeting; !peer_rails_.has_value()) {
    if (!Consume(unparsed_, greeting)) return;
    OnGreeting(greeting);
  }
  for (RailRecord rail; peer_.rails.size() < *peer_rails_; peer_.rails.push_back(rail)) {
    if (!Consume(unparsed_, rail)) return;
  }
  introduced_ = true;
  while (Consume(unparsed_, tally_)) {
  }
}

void Sideband::OnGreeting(const Greeting& greeting) {
  peer_rails_ = 0;
  if (greeting.magic != Greeting::kMagic || greeting.rails == 0 ||
      greeting.rails > Greeting::kRails) {
    return;
  }
  peer_ = {.mailbox = greeting.mailbox,
           .protocol = greeting.protocol,
           .rails = {greeting.records.begin(), greeting.records.begin() + greeting.rails}};
  peer_rails_ = peer_.rails.front().all_rails;
  if (!peer_.first_release() && !further_rails_.empty()) {
    Write(std::as_bytes(std::span(further_rails_)));
  }
}

void Sideband::EndWriting() {
  if (std::exchange(writing_, false)) shutdown(fd(), SHUT_WR);
}

}  // namespace muster::collectives::ofi
