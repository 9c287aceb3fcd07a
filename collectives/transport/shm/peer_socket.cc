#include "collectives/transport/shm/peer_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <cstring>

#include "collectives/transport/system_error.h"

namespace muster::collectives {
namespace {

// This byte wakes a sleeping peer. Any other is the label of a file that comes with it.
constexpr uint8_t kBell = 0;

// One byte for a Unix socket, with room for a descriptor.
class Envelope {
 public:
  Envelope() = default;
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;
  ~Envelope() = default;

  msghdr* message() { return &message_; }
  uint8_t& byte() { return byte_; }
  void Enclose(int fd) {
    cmsghdr* header = CMSG_FIRSTHDR(&message_);
    header->cmsg_len = CMSG_LEN(sizeof(fd));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &fd, sizeof(fd));
  }
  Fd Enclosed() {
    const cmsghdr* header = CMSG_FIRSTHDR(&message_);
    int fd = -1;
    if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
      std::memcpy(&fd, CMSG_DATA(header), sizeof(fd));
    }
    return Fd(fd);
  }

 private:
  uint8_t byte_ = 0;
  iovec part_{&byte_, 1};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control_{};
  msghdr message_{.msg_iov = &part_,
                  .msg_iovlen = 1,
                  .msg_control = control_.data(),
                  .msg_controllen = control_.size()};
};

LinkError LocalError(const char* call) {
  const int cause = errno;
  LinkError error = SystemError(call, cause);
  if (error.kind != Fault::Kind::kResource) {
    error.kind = Fault::Kind::kUnavailable;
    error.advice = "set MUSTER_TRANSPORT=tcp where shared memory is forbidden";
  }
  return error;
}

std::optional<LinkError> Map(const Fd& file, uint8_t label, PeerSocket::Attach attach) {
  // The kernel drops a descriptor that the receiver has no room for.
  if (!file.valid()) return SystemError("receiving shared memory", EMFILE);
  struct stat facts{};
  if (fstat(file.get(), &facts) != 0) return LocalError("fstat");
  Mapping memory(facts.st_size, file.get());
  if (memory.data() == nullptr) return LocalError("mmap");
  return attach(label, std::move(memory));
}

}  // namespace

std::optional<LinkError> MakeSharedMemory(size_t bytes, Fd& file, Mapping& memory) {
  file = Fd(memfd_create("muster", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file.valid()) return LocalError("memfd_create");
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    return LocalError("sizing shared memory");
  }
  memory = Mapping(bytes, file.get());
  if (memory.data() == nullptr) return LocalError("mmap");
  return std::nullopt;
}

// A failure here is harmless: a full socket wakes the peer too, and a closed one has no peer.
void PeerSocket::Ring() const { send(fd(), &kBell, 1, MSG_NOSIGNAL | MSG_DONTWAIT); }

std::optional<LinkError> PeerSocket::Pass(uint8_t label, int file) const {
  Envelope envelope;
  envelope.byte() = label;
  envelope.Enclose(file);
  if (sendmsg(fd(), envelope.message(), MSG_NOSIGNAL | MSG_DONTWAIT) == 1) return std::nullopt;
  return SystemError("passing shared memory", errno);
}

bool PeerSocket::Read(Attach attach) {
  bool came = false;
  while (!broken_) {
    Envelope envelope;
    const ssize_t got = recvmsg(fd(), envelope.message(), MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0 && errno == EAGAIN) break;
    came = came || got > 0;
    if (got <= 0) {
      broken_ = got == 0 || errno == ECONNRESET ? PeerClosed() : SystemError("recvmsg", errno);
    } else if (envelope.byte() != kBell) {
      broken_ = Map(envelope.Enclosed(), envelope.byte(), attach);
    }
  }
  return came;
}

}  // namespace muster::collectives
