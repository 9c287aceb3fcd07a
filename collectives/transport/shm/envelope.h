#pragma once

#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "collectives/transport/fd.h"

namespace muster::collectives {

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

}  // namespace muster::collectives
