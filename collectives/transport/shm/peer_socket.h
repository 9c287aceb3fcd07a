// The Unix socket of a shared-memory link. It wakes the peer, and passes memory to the peer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "collectives/transport/fd.h"
#include "collectives/transport/mapping.h"
#include "collectives/transport/transport.h"

namespace muster::collectives {

// Makes a nameless file for PeerSocket::Pass, and maps it.
std::optional<LinkError> MakeSharedMemory(size_t bytes, Fd& file, Mapping& memory);

class PeerSocket {
 public:
  using Attach = absl::FunctionRef<std::optional<LinkError>(uint8_t label, Mapping memory)>;

  explicit PeerSocket(Fd socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }
  void Ring() const;
  // The label, which is not 0, tells the peer what the file is.
  std::optional<LinkError> Pass(uint8_t label, int file) const;
  // Reads all that has come, and maps the files for `attach`. False if nothing had come. A failure
  // is only noted in `broken`, since the slots may still hold what the peer sent before it went.
  bool Read(Attach attach);
  const std::optional<LinkError>& broken() const { return broken_; }

 private:
  Fd socket_;
  std::optional<LinkError> broken_;
};

}  // namespace muster::collectives
