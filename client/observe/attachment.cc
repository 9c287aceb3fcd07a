#include "client/observe/attachment.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "muster/muster.h"
#include "proto/journal/door.h"
#include "proto/process/program.h"
#include "proto/report/text.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;

constexpr auto kStartLimit = 5s;
constexpr auto kRetryPause = 1ms;

// The library is in PREFIX/lib and the CLI in PREFIX/bin, so the path is the same from both.
std::filesystem::path ObserverProgram() {
  Dl_info symbol{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&ObserverProgram), &symbol, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  const char* file = object->l_name[0] == '\0' ? "/proc/self/exe" : object->l_name;
  std::error_code ignored;
  return std::filesystem::canonical(file, ignored).parent_path().parent_path() /
         "libexec/muster-observer";
}

// The observer forks at once and its first process ends, so the caller is left with no child. It
// gets a session of its own, so that a signal to the rank's process group spares it.
absl::Status StartObserver(const net::ForkClosedFd& listener, std::string door,
                           std::chrono::steady_clock::time_point deadline) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };
  posix_spawn_file_actions_adddup2(&actions, listener.get(), journal::kDoorDescriptor);
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&actions, standard, "/dev/null", O_RDWR, 0);
  }
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

  std::string program = ObserverProgram();
  const std::array<char*, 3> arguments = {program.data(), door.data(), nullptr};
  pid_t pid = 0;
  if (const int error =
          posix_spawn(&pid, program.c_str(), &actions, &attributes, arguments.data(), environ)) {
    return absl::UnavailableError(
        absl::StrCat("cannot start ", program, ": ", net::ErrorText(error)));
  }
  int status = 0;
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) kill(pid, SIGKILL);
    std::this_thread::sleep_for(kRetryPause);
  }
  return status == 0 ? absl::OkStatus() : absl::UnavailableError(program + " did not start");
}

// Of several processes that find no observer, the one that binds the door starts it.
absl::StatusOr<net::ForkClosedFd> ConnectToDoor(const std::string& door) {
  const net::Endpoint address = *net::Endpoint::Unix(door);
  const auto deadline = std::chrono::steady_clock::now() + kStartLimit;
  while (true) {
    const absl::StatusOr<net::ForkClosedFd> listener = net::Listen(address);
    if (!listener.ok() && !absl::IsAlreadyExists(listener.status())) return listener.status();
    net::ForkClosedFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (connect(socket.get(), address.address(), address.length()) == 0) {
      if (!journal::PeerIfOwn(socket.get())) {
        return absl::PermissionDeniedError("another user holds the socket " + door);
      }
      const absl::Status started =
          listener.ok() ? StartObserver(*listener, door, deadline) : absl::OkStatus();
      if (!started.ok()) return started;
      return socket;
    }
    if (errno != ECONNREFUSED || std::chrono::steady_clock::now() > deadline) {
      return absl::UnavailableError("cannot reach the observer: " + net::ErrorText(errno));
    }
    std::this_thread::sleep_for(kRetryPause);
  }
}

}  // namespace

v1::Arrival ArrivalFor(const config::ObservingSettings& settings, absl::string_view program) {
  const config::Settings& rank = settings.rank;
  v1::Arrival arrival;
  v1::ObservedJob& job = *arrival.mutable_job();
  job.set_job(proto::Printable(rank.job));
  job.set_step(proto::Printable(rank.step));
  job.set_rendezvous(proto::Printable(settings.rendezvous));
  job.set_world_size(*rank.world_size);
  arrival.set_rank(*rank.rank);
  arrival.set_host(proto::Printable(rank.host_id));
  arrival.set_program(proto::Clip(program, config::kMaxNameBytes));
  *arrival.mutable_process() = process::DescribeProgram(process::OwnCommand(), MUSTER_VERSION);
  // The caller knows the script also in a child of multiprocessing, whose command does not name it.
  arrival.mutable_process()->set_name(arrival.program());
  if (rank.job.empty() && rank.root) arrival.set_alias(proto::Printable(ToString(*rank.root)));
  arrival.set_attempt(rank.attempt);
  if (settings.root) {
    arrival.set_root_host(settings.root->host);
    // Scripts that spawn their own ranks write "localhost", and need no port on the network.
    const std::string& host = settings.root->host;
    arrival.set_listen_ip(
        config::RootListenAddress(rank, host == "localhost" ? "127.0.0.1" : host));
    arrival.mutable_root_ports()->Add(settings.root->ports.begin(), settings.root->ports.end());
  }
  arrival.set_hosts_root(settings.hosts_root);
  arrival.set_partial(!settings.root && !settings.single_host);
  arrival.set_hang_timeout_ms(settings.hang_timeout.count());
  arrival.set_expected_hosts(rank.hosts);
  arrival.mutable_daemon_sockets()->Add(rank.daemon_sockets.begin(), rank.daemon_sockets.end());
  arrival.set_token(rank.token);
  return arrival;
}

absl::StatusOr<Attachment> Attachment::Make(const v1::Arrival& arrival) {
  absl::StatusOr<journal::Journal> journal = journal::Journal::Create();
  if (!journal.ok()) return journal.status();
  v1::JournalEvent first;
  *first.mutable_arrival() = arrival;
  if (!journal->Append(first)) return absl::InvalidArgumentError("the list of hosts is too long");
  // Without a root's address, all the ranks on this machine must share one observer.
  const std::string host = arrival.root_host().empty() ? "" : arrival.host();
  absl::StatusOr<net::ForkClosedFd> socket =
      ConnectToDoor(journal::DoorName(config::ReadEnvironment(), arrival.job(), host));
  if (!socket.ok()) return socket.status();
  if (absl::Status sent = journal::SendHandover(socket->get(), journal->file()); !sent.ok()) {
    return sent;
  }
  return Attachment{*std::move(journal), *std::move(socket)};
}

bool Attachment::ObserverHasGone() const {
  pollfd watch{.fd = socket.get(), .events = POLLRDHUP};
  return poll(&watch, 1, 0) > 0;
}

}  // namespace muster::client
