#include "tests/efa_device/copier.h"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string>
#include <string_view>

#include "tests/efa_device/settings.h"

namespace muster::efa_device {
namespace {

// By number, because a sanitizer takes the C library's wrappers for accesses by the calling thread.
ssize_t Call(long call, pid_t pid, std::span<const iovec> local, const iovec& remote) {
  const ssize_t moved = syscall(call, pid, local.data(), local.size(), &remote, 1L, 0L);
  if (moved < 0 && (errno == EPERM || errno == ENOSYS)) {
    Die("no right to trace process " + std::to_string(pid) + ", so no data can move");
  }
  return moved;
}

bool CanRun(pid_t thread) {
  const int file =
      open(("/proc/" + std::to_string(thread) + "/stat").c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  std::array<char, 128> text{};
  const ssize_t size = read(file, text.data(), text.size());
  close(file);
  if (size <= 0) return false;
  const std::string_view line(text.data(), size);
  return std::string_view("TtZX").find(line[line.rfind(')') + 2]) == std::string_view::npos;
}

template <typename Matches>
void Revoke(const State& state, Matches matches) {
  for (SharedCopy& copy : std::span(state->copies).first(state->copiers)) {
    while (copy.queue_pair != 0 && matches(copy)) {
      std::atomic_ref(copy.remote.iov_len) = 0;
      if (!CanRun(copy.thread)) break;
      usleep(20);
    }
  }
}

}  // namespace

Copier::Copier(const State& state)
    : state_(state), announced_(state->copies.at(state->copiers++)) {}

Code Copier::Write(std::span<const iovec> from, const SharedQueuePair& peer, const Span& to) {
  return Copy(SYS_process_vm_writev, IBV_ACCESS_LOCAL_WRITE, from, peer, to);
}

Code Copier::Read(const SharedQueuePair& peer, const Span& from, std::span<const iovec> to) {
  return Copy(SYS_process_vm_readv, IBV_ACCESS_REMOTE_READ, to, peer, from);
}

Code Copier::Copy(long call, unsigned access, std::span<const iovec> local,
                  const SharedQueuePair& peer, const Span& remote) {
  const pid_t pid = state_.At<SharedProcess>(peer.process).pid;
  const std::atomic_ref length(announced_.remote.iov_len);
  announced_.remote.iov_base = reinterpret_cast<void*>(remote.start);
  announced_.thread = static_cast<pid_t>(syscall(SYS_gettid));
  announced_.key = remote.key;
  announced_.queue_pair = state_.OffsetOf(&peer);
  Code code = Code::kOk;
  // A revocation that was meant for the copy before can hit this one, which then starts over.
  do {
    length = remote.size;
    if (!peer.open) {
      code = Code::kBadQueuePair;
    } else if (!state_.At<SharedDomain>(peer.domain).Allows(remote, access)) {
      code = Code::kBadRemoteKey;
    } else if (const ssize_t moved = Call(call, pid, local, announced_.remote);
               moved == remote.size) {
      break;
    } else if (length != 0) {
      code = moved < 0 && errno == ESRCH ? Code::kBadQueuePair : Code::kBadRemoteKey;
    }
  } while (code == Code::kOk);
  announced_.queue_pair = 0;
  return code;
}

void RevokeKey(const State& state, uint32_t key) {
  Revoke(state, [key](const SharedCopy& copy) { return copy.key == key; });
}

void RevokeQueuePair(const State& state, const SharedQueuePair& queue_pair) {
  const Offset offset = state.OffsetOf(&queue_pair);
  Revoke(state, [offset](const SharedCopy& copy) { return copy.queue_pair == offset; });
}

bool IsAlive(const State& state, const SharedQueuePair& queue_pair) {
  if (!queue_pair.open) return false;
  const auto& process = state.At<SharedProcess>(queue_pair.process);
  uint64_t token = 0;
  const iovec local{&token, sizeof(token)};
  const iovec remote{reinterpret_cast<void*>(process.token_address), sizeof(token)};
  return Call(SYS_process_vm_readv, process.pid, {&local, 1}, remote) > 0 && token == process.token;
}

}  // namespace muster::efa_device
