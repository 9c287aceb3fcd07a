#include "daemon/observer/watched_process.h"

#include <poll.h>
#include <unistd.h>

#include <climits>
#include <csignal>

#include "daemon/observer/core/times.h"
#include "daemon/observer/process.h"
#include "proto/net/credentials.h"

namespace muster::observer {

WatchedProcess::WatchedProcess(net::Loop& loop, net::ForkClosedFd socket, pid_t pid,
                               net::Callback on_change)
    : socket_(std::move(socket)),
      watch_(loop, socket_.get()),
      on_change_(std::move(on_change)),
      start_time_(ReadProcessStatus(pid).value_or(ProcessStatus()).start_time),
      rank_{.rank = -1, .incarnation = net::RandomId(), .pid = static_cast<uint32_t>(pid)} {
  watch_.OnReadable([this] { OnReadable(); });
}

void WatchedProcess::OnReadable() {
  std::optional<journal::Handover> handover = journal::ReceiveHandover(socket_.get());
  closed_ = !handover;
  if (handover) {
    if (auto journal = journal::Journal::Open(std::move(handover->journal)); journal.ok()) {
      journal_ = *std::move(journal);
    }
    standard_error_ = std::move(handover->standard_error);
    watch_.OnReadable([this] { OnReadable(); });
  }
  on_change_();
}

void WatchedProcess::Read(Duration elapsed, bool crowded) {
  RankLog& log = rank_.log;
  if (gone()) return log.Age(elapsed, {});
  // The state comes first, so that the journal of a process that is seen to have gone is whole.
  const auto pid = static_cast<pid_t>(rank_.pid);
  std::optional<ProcessStatus> status = ReadProcessStatus(pid);
  if (status && status->start_time != start_time_) status.reset();
  if (status) rank_.process_state = status->state;
  const bool stopped = rank_.process_state == 'T' || rank_.process_state == 't';
  log.Age(stopped ? Duration() : elapsed, crowded ? ReadRunQueueDelay(pid) : Duration());
  if (journal_) {
    const absl::Status read = journal_->Drain([&](const v1::JournalEvent& event) {
      if (!event.has_arrival()) return log.Apply(event);
      arrival_ = event.arrival();
      rank_.rank = event.arrival().rank();
    });
    if (!read.ok()) log.StepAside(read.message());
  }
  if (!journal_ && !closed_) return;

  closed_for_ += closed_ ? elapsed : Duration();
  if (!status || status->exiting || (closed_ && (log.ended() || !journal_))) {
    log.OnGone(status && status->exiting ? status->wait_status : -1);
    rank_.process_state = 'X';
    rank_.out_of_memory = oom_.Killed();
    journal_.reset();
  } else if (closed_for_ >= kAftershock) {
    log.StepAside("the process has closed its socket to the observer");
  }
}

bool WatchedProcess::TakeNews() {
  const int news = (rank_.log.ended() ? 1 : 0) + (gone() ? 1 : 0);
  return std::exchange(news_taken_, news) != news;
}

bool WatchedProcess::Print(absl::string_view text) const {
  pollfd stream{.fd = standard_error_.get(), .events = POLLOUT};
  if (poll(&stream, 1, 0) != 1 || stream.revents != POLLOUT) return false;
  text = text.substr(0, PIPE_BUF);
  return write(stream.fd, text.data(), text.size()) > 0;
}

void WatchedProcess::Kill() const {
  const auto pid = static_cast<pid_t>(rank_.pid);
  const std::optional<ProcessStatus> status = ReadProcessStatus(pid);
  if (!gone() && status && status->start_time == start_time_) kill(pid, SIGKILL);
}

}  // namespace muster::observer
