#include "proto/journal/door.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/net/credentials.h"

namespace muster::journal {
namespace {

constexpr absl::string_view kDeskSuffix = "-desk";
constexpr absl::string_view kRootSuffix = "-root";
constexpr absl::string_view kNodeSuffix = "-node";
constexpr char kSignMark[] = "=";
// Changes with the journal's layout, so that a process never meets an observer that misreads it.
constexpr int kJournalVersion = 1;

std::string Hash(absl::string_view text) {
  return absl::BytesToHexString(net::Sha256(text).substr(0, 8));
}

std::string Prefix(const config::Variables& environment) {
  const auto state = environment.find("XDG_STATE_HOME");
  return absl::StrCat("@muster-observer-", geteuid(), "-",
                      Hash(state == environment.end() ? "" : state->second), "-");
}

// Of the sockets of this user's processes.
std::set<std::string> ListNames(const config::Variables& environment) {
  const std::string prefix = Prefix(environment);
  std::set<std::string> names;
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    std::string name = line.substr(line.rfind(' ') + 1);
    if (name.starts_with(prefix)) names.insert(std::move(name));
  }
  return names;
}

// One byte, with room for the descriptors of a Handover.
class Message {
 public:
  Message() = default;
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  msghdr* get() { return &header_; }

 private:
  char byte_ = 0;
  iovec part_{&byte_, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control_{};
  msghdr header_{.msg_iov = &part_,
                 .msg_iovlen = 1,
                 .msg_control = control_.data(),
                 .msg_controllen = control_.size()};
};

}  // namespace

std::string DoorName(const config::Variables& environment, const v1::ObservedJob& job,
                     const std::string& host) {
  struct stat pids{};
  stat("/proc/self/ns/pid", &pids);
  return Prefix(environment) + Hash(absl::StrCat(kJournalVersion, " ", pids.st_ino, " ", host, " ",
                                                 job.SerializeAsString()));
}

std::string DeskName(const std::string& door) { return absl::StrCat(door, kDeskSuffix); }

std::string NewRootDeskName(const config::Variables& environment) {
  return absl::StrCat(Prefix(environment), absl::Hex(net::RandomId()), kRootSuffix);
}

std::string NewNodeDeskName(const config::Variables& environment) {
  return absl::StrCat(Prefix(environment), absl::Hex(net::RandomId()), kNodeSuffix);
}

std::string NewDeputySign(const config::Variables& environment, const std::string& address) {
  return absl::StrCat(Prefix(environment), absl::Hex(net::RandomId() >> 32), kSignMark, address);
}

std::set<std::string> ListDeputies(const config::Variables& environment) {
  std::set<std::string> addresses;
  for (const std::string& name : ListNames(environment)) {
    const size_t mark = name.find(kSignMark);
    const std::optional<net::Endpoint> sign = net::Endpoint::Unix(name);
    if (mark == std::string::npos || !sign) continue;
    const net::ForkClosedFd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (connect(probe.get(), sign->address(), sign->length()) == 0 && PeerIfOwn(probe.get()))
      addresses.insert(name.substr(mark + 1));
  }
  return addresses;
}

Desks ListDesks(const config::Variables& environment) {
  Desks desks;
  for (const std::string& name : ListNames(environment)) {
    if (absl::EndsWith(name, kDeskSuffix)) desks.observers.insert(name);
    if (absl::EndsWith(name, kRootSuffix)) desks.roots.insert(name);
    if (absl::EndsWith(name, kNodeSuffix)) desks.nodes.insert(name);
  }
  return desks;
}

std::optional<pid_t> PeerIfOwn(int socket) {
  ucred peer{};
  socklen_t length = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.uid != geteuid()) {
    return std::nullopt;
  }
  return peer.pid;
}

absl::Status SendHandover(int socket, int journal) {
  const std::array files = {journal, STDERR_FILENO};
  // In a process that has closed its standard error, that number may be one of the library's own.
  const size_t bytes = (fcntl(STDERR_FILENO, F_GETFD) == 0 ? 2 : 1) * sizeof(int);
  Message message;
  cmsghdr* header = CMSG_FIRSTHDR(message.get());
  *header = {.cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), files.data(), bytes);
  if (sendmsg(socket, message.get(), MSG_DONTWAIT | MSG_NOSIGNAL) == 1) return absl::OkStatus();
  return absl::UnavailableError("cannot reach the observer: " + net::ErrorText(errno));
}

std::optional<Handover> ReceiveHandover(int socket) {
  Message message;
  if (recvmsg(socket, message.get(), MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != 1) return std::nullopt;
  const cmsghdr* header = CMSG_FIRSTHDR(message.get());
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) return std::nullopt;
  std::array files = {-1, -1};
  std::memcpy(files.data(), CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
  return Handover{net::ForkClosedFd(files[0]), net::ForkClosedFd(files[1])};
}

}  // namespace muster::journal
