#include "collectives/transport/shm/shm.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <optional>

#include "absl/strings/str_cat.h"
#include "collectives/transport/mapping.h"
#include "collectives/transport/shm/handoff.h"
#include "collectives/transport/system_error.h"

namespace muster::collectives {
namespace {

constexpr size_t kSlots = 16;
constexpr size_t kLargestSlot = size_t{32} << 10;
constexpr size_t kSmallestSlot = 128;
// The memory for all the slot rings that one rank writes on one lane. The rank maps as much again
// for the rings that it reads.
constexpr size_t kBudget = size_t{6} << 20;
// For a smaller payload, two copies through the slots cost less than process_vm_readv and the
// sender's wait for that.
constexpr size_t kLeastDirectBytes = size_t{128} << 10;
// How much of a slot the receiver prefetches as soon as it sees that the slot is full.
constexpr size_t kPrefetchedBytes = 1024;
// The distance between data that different ranks write. Processors fetch cache lines in pairs.
constexpr size_t kApart = 128;

// How a side that has stopped spinning wants to be woken.
enum Sleep : uint8_t { kAwake, kOnFutex, kOnSocket };

struct Control {
  alignas(kApart) std::atomic<uint64_t> consumed;  // How many slots the receiver has emptied.
  // How each of the two ends is to be woken: a Sleep. These need no order, since they tell nothing
  // of data, and the first sleep after a change is short.
  alignas(kApart) std::atomic<uint32_t> receiver;
  alignas(kApart) std::atomic<uint32_t> sender;

  // The receiver reads `stamp_address` in the process `pid`. If it finds `stamp` there, it may read
  // the sender's memory, and both ends mean the same process by `pid`, which differs between
  // namespaces. The receiver then sets `readable`, which orders nothing. The other three are
  // written before the socket passes the ring on.
  alignas(kApart) pid_t pid;
  uint64_t stamp;
  const void* stamp_address;
  std::atomic<bool> readable;
  std::atomic<bool> withdrawn;  // The sender has given up, so a lent payload may have changed.
};

// A Slot is one cache line, which holds a tiny message whole. A larger payload follows that line.
struct Slot {
  // Set in `number` if the slot holds the payload's address in the sender, in place of the payload.
  static constexpr uint64_t kLent = uint64_t{1} << 63U;

  std::byte* data(size_t bytes) {
    return bytes <= tiny.size() ? tiny.data() : reinterpret_cast<std::byte*>(this + 1);
  }

  std::atomic<uint64_t> number;  // Counts from 1; written last.
  Header header;                 // In the first slot of a message.
  std::array<std::byte, 16> tiny;
};
static_assert(sizeof(Slot) == 64);

// The shared slots for one direction of a link, as one end has mapped them.
class SlotRing {
 public:
  static size_t BytesFor(size_t slot_bytes) {
    return sizeof(Control) + (kSlots * (slot_bytes + kApart));
  }

  SlotRing() = default;
  SlotRing(size_t slot_bytes, int fd)
      : memory_(BytesFor(slot_bytes), fd), slot_bytes_(slot_bytes) {}

  bool mapped() const { return memory_.data() != nullptr; }
  size_t slot_bytes() const { return slot_bytes_; }
  Control& control() const { return *reinterpret_cast<Control*>(memory_.data()); }
  Slot& slot(uint64_t index) const {
    return *reinterpret_cast<Slot*>(memory_.data() + sizeof(Control) +
                                    ((index % kSlots) * (slot_bytes_ + kApart)));
  }

 private:
  Mapping memory_;
  size_t slot_bytes_ = 0;
};

// One byte for the socket, with room for a descriptor.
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

void Prefetch(const std::byte* data, size_t bytes) {
  for (size_t i = 0; i < std::min(bytes, kPrefetchedBytes); i += sizeof(Slot)) {
    __builtin_prefetch(data + i);
  }
}

// Returns 0 or an errno.
int ReadProcess(pid_t pid, const void* from, void* to, size_t bytes) {
  const iovec local{to, bytes};
  const iovec remote{const_cast<void*>(from), bytes};  // NOLINT(*-const-cast): only read.
  const ssize_t got = process_vm_readv(pid, &local, 1, &remote, 1, 0);
  if (got < 0) return errno;
  return static_cast<size_t>(got) == bytes ? 0 : EFAULT;
}

// What the links of one engine have in common.
struct Host {
  const EngineOptions& options;
  size_t slot_bytes;
  // Whether payloads may be lent. A lender waits for its reader, which costs too much where the two
  // take turns on a core.
  bool lends;
  bool told_of_fallback = false;
};

// On the link's Unix socket, a zero byte wakes a sleeping peer. Any other byte comes with the
// descriptor of a slot ring, and is the logarithm of that ring's slot size.
class ShmLink final : public Link {
 public:
  ShmLink(Fd socket, Host& host) : socket_(std::move(socket)), host_(host) {}

  Progress Send(const Header& header, const std::byte* payload) override {
    if (!out_.mapped()) {
      if (std::optional<LinkError> error = CreateRing()) return Fail(*std::move(error));
    }
    Progress progress = Progress::kBlocked;
    while (progress != Progress::kDone && HasRoom()) {
      Slot& slot = out_.slot(written_);
      const size_t bytes = std::min(header.bytes - sent_, out_.slot_bytes());
      std::copy_n(payload + sent_, bytes, slot.data(bytes));
      if (sent_ == 0) slot.header = header;
      Handoff::Fill(slot.number, ++written_);
      progress = Advance(sent_, bytes, header);
    }
    return Conclude(progress, out_.control().receiver);
  }

  Progress Lend(const Header& header, const std::byte* payload, Loan loan) override {
    const bool direct = loan == Loan::kAdvised && header.bytes >= kLeastDirectBytes && sent_ == 0 &&
                        out_.mapped() && out_.control().readable.load(std::memory_order_relaxed);
    if (!direct || !HasRoom()) return Send(header, payload);
    Slot& slot = out_.slot(written_);
    slot.header = header;
    std::memcpy(slot.tiny.data(), static_cast<const void*>(&payload), sizeof(payload));
    lent_ = ++written_;
    Handoff::Fill(slot.number, written_ | Slot::kLent);
    return Conclude(Progress::kDone, out_.control().receiver);
  }

  Progress Flush() override {
    if (freed_ < lent_) freed_ = Handoff::Freed(out_.control().consumed);
    if (freed_ >= lent_) return Progress::kDone;
    return broken_ ? Fail(*broken_) : Progress::kBlocked;
  }

  void Abandon() override {
    if (out_.mapped()) Handoff::Withdraw(out_.control().withdrawn);
  }

  Progress Receive(const Header& expected, Sink& sink) override {
    if (!in_.mapped() || heard_) return AwaitRing();
    Progress progress = Progress::kBlocked;
    while (progress != Progress::kDone && HasData()) {
      Slot& slot = in_.slot(read_);
      if (received_ == 0 && slot.header != expected) return Mismatch(slot.header);
      size_t bytes = std::min(expected.bytes - received_, in_.slot_bytes());
      if ((slot.number.load(std::memory_order_relaxed) & Slot::kLent) != 0) {
        if (std::optional<LinkError> error = Borrow(slot, sink)) return Fail(*std::move(error));
        bytes = expected.bytes;
      } else if (bytes != 0) {
        Prefetch(slot.data(bytes), bytes);
        sink.Take(received_, {slot.data(bytes), bytes});
        if (expected.bytes >= kLeastDirectBytes && !lender_ && host_.lends) Probe();
      }
      Handoff::Free(in_.control().consumed, ++read_);
      progress = Advance(received_, bytes, expected);
    }
    return Conclude(progress, in_.control().sender);
  }

  Progress Peek() override {
    if (!in_.mapped() || heard_) return AwaitRing();
    if (received_ != 0 || HasData()) return Progress::kDone;
    return broken_ ? Fail(*broken_) : Progress::kBlocked;
  }

  // The fast path has no fence, so the peer may miss that this rank has just gone to sleep. The
  // first sleep is therefore short; by its end each side sees what the other wrote.
  Wakeup Arm(Direction direction) override {
    ReadSocket();
    std::atomic<uint32_t>* sleep = SleepOf(direction);
    Wakeup wakeup{socket_.get(), POLLIN};
    if (sleep != nullptr && sleep->exchange(kOnSocket) != kOnSocket) {
      wakeup.at_most = std::chrono::milliseconds(1);
    }
    return wakeup;
  }

  void Nap(Direction direction) override {
    std::atomic<uint32_t>* sleep = SleepOf(direction);
    if (sleep == nullptr) return;
    sleep->store(kOnFutex);
    if (!(direction == Direction::kSend ? HasRoom() : HasData())) {
      const timespec millisecond{.tv_nsec = 1'000'000};
      syscall(SYS_futex, sleep, FUTEX_WAIT, kOnFutex, &millisecond);
    }
    sleep->store(kAwake, std::memory_order_relaxed);
  }

 private:
  static Progress Advance(size_t& done, size_t bytes, const Header& header) {
    done += bytes;
    if (done < header.bytes) return Progress::kMoved;
    done = 0;
    return Progress::kDone;
  }

  Progress AwaitRing() {
    if (!in_.mapped()) ReadSocket();
    // ReadSocket may have consumed a byte that was meant to wake this rank, so the engine must look
    // again before it sleeps.
    if (std::exchange(heard_, false)) return Progress::kMoved;
    return broken_ ? Fail(*broken_) : Progress::kBlocked;
  }

  bool HasRoom() {
    if (written_ - freed_ < kSlots) return true;
    freed_ = Handoff::Freed(out_.control().consumed);
    return written_ - freed_ < kSlots;
  }

  bool HasData() const {
    return (Handoff::NumberOf(in_.slot(read_).number) & ~Slot::kLent) == read_ + 1;
  }

  std::atomic<uint32_t>* SleepOf(Direction direction) const {
    if (direction == Direction::kSend) return out_.mapped() ? &out_.control().sender : nullptr;
    return in_.mapped() ? &in_.control().receiver : nullptr;
  }

  Progress Conclude(Progress progress, std::atomic<uint32_t>& peer) {
    if (progress == Progress::kBlocked) return broken_ ? Fail(*broken_) : progress;
    if (peer.load(std::memory_order_relaxed) != kAwake) Wake(peer);
    return progress;
  }

  // A failure here is harmless: a full socket wakes the peer too, and a closed one has no peer.
  void Wake(std::atomic<uint32_t>& peer) {
    const uint32_t sleep = peer.exchange(kAwake);
    const uint8_t bell = 0;
    if (sleep == kOnFutex) syscall(SYS_futex, &peer, FUTEX_WAKE, 1);
    if (sleep == kOnSocket) send(socket_.get(), &bell, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  void Probe() {
    Control& control = in_.control();
    const pid_t pid = control.pid;
    uint64_t stamp = 0;
    int error = ReadProcess(pid, control.stamp_address, &stamp, sizeof(stamp));
    // In another namespace the sender's id may be this process's, which maps the same stamp.
    const bool mirrored = pid == getpid() && control.stamp_address == &control.stamp;
    if (error == 0 && (stamp != control.stamp || mirrored)) error = ESRCH;
    lender_ = error == 0 ? pid : 0;
    control.readable = error == 0;
    const EngineOptions& options = host_.options;
    if (error == 0 || !options.log || options.log_level < LogLevel::kInfo) return;
    if (std::exchange(host_.told_of_fallback, true)) return;
    options.log(LogLevel::kInfo, absl::StrCat("large messages take two copies instead of one: ",
                                              SystemError("process_vm_readv", error).what));
  }

  std::optional<LinkError> Borrow(const Slot& slot, const Sink& sink) {
    const void* payload = nullptr;
    std::memcpy(static_cast<void*>(&payload), slot.tiny.data(), sizeof(payload));
    const int error = ReadProcess(lender_.value_or(0), payload, sink.place(), slot.header.bytes);
    if (Handoff::WasWithdrawn(in_.control().withdrawn))
      return LinkError{.what = "the peer gave up its call"};
    if (error == 0) return std::nullopt;
    return error == ESRCH ? PeerClosed() : SystemError("process_vm_readv", error);
  }

  std::optional<LinkError> CreateRing() {
    const Fd memory(memfd_create("muster", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!memory.valid()) return LocalError("memfd_create");
    if (ftruncate(memory.get(), static_cast<off_t>(SlotRing::BytesFor(host_.slot_bytes))) != 0 ||
        fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
      return LocalError("sizing shared memory");
    }
    out_ = SlotRing(host_.slot_bytes, memory.get());
    if (!out_.mapped()) return LocalError("mmap");
    Control& control = out_.control();
    control.pid = getpid();
    control.stamp = std::chrono::steady_clock::now().time_since_epoch().count();
    control.stamp_address = &control.stamp;
    Envelope envelope;
    envelope.byte() = std::countr_zero(host_.slot_bytes);
    envelope.Enclose(memory.get());
    if (sendmsg(socket_.get(), envelope.message(), MSG_NOSIGNAL | MSG_DONTWAIT) != 1) {
      return SystemError("passing shared memory", errno);
    }
    return std::nullopt;
  }

  // A broken socket is only noted in `broken_`, since the slots may still hold what the peer sent
  // before it went.
  void ReadSocket() {
    while (!broken_) {
      Envelope envelope;
      const ssize_t got =
          recvmsg(socket_.get(), envelope.message(), MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
      if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
      heard_ = heard_ || (got > 0 && !in_.mapped());
      if (got <= 0) {
        broken_ = got == 0 || errno == ECONNRESET ? PeerClosed() : SystemError("recvmsg", errno);
      } else if (envelope.byte() != 0) {
        broken_ = AttachRing(envelope.Enclosed(), envelope.byte());
      }
    }
  }

  std::optional<LinkError> AttachRing(const Fd& memory, uint8_t log_slot_bytes) {
    // The kernel drops a descriptor that the receiver has no room for.
    if (!memory.valid()) return SystemError("receiving shared memory", EMFILE);
    const size_t slot_bytes = size_t{1} << (log_slot_bytes % 64U);
    struct stat file{};
    if (in_.mapped() || slot_bytes < kSmallestSlot || slot_bytes > kMaxMessageBytes ||
        fstat(memory.get(), &file) != 0 ||
        static_cast<size_t>(file.st_size) != SlotRing::BytesFor(slot_bytes)) {
      return LinkError{.what = "the peer passed shared memory that is not a ring of slots"};
    }
    in_ = SlotRing(slot_bytes, memory.get());
    if (!in_.mapped()) return LocalError("mmap");
    return std::nullopt;
  }

  static LinkError LocalError(const char* call) {
    const int cause = errno;
    LinkError error = SystemError(call, cause);
    if (error.kind != Fault::Kind::kResource) {
      error.kind = Fault::Kind::kUnavailable;
      error.advice = "set MUSTER_TRANSPORT=tcp where shared memory is forbidden";
    }
    return error;
  }

  Fd socket_;
  Host& host_;
  SlotRing out_;
  // Counts of outgoing slots: written, known to be emptied, and up to the last that was lent.
  uint64_t written_ = 0;
  uint64_t freed_ = 0;
  uint64_t lent_ = 0;
  size_t sent_ = 0;  // Bytes of the current message.
  SlotRing in_;
  uint64_t read_ = 0;
  size_t received_ = 0;
  std::optional<pid_t> lender_;  // The peer's pid, once probed; 0 if its memory cannot be read.
  bool heard_ = false;           // The socket was read while the incoming ring was still awaited.
  std::optional<LinkError> broken_;
};

class ShmTransport final : public Transport {
 public:
  explicit ShmTransport(const Host& host) : host_(host) {}

  absl::StatusOr<std::unique_ptr<Link>> Open(Rank /*peer*/, Lane /*lane*/, Fd socket) override {
    return std::make_unique<ShmLink>(std::move(socket), host_);
  }

 private:
  Host host_;
};

}  // namespace

std::unique_ptr<Transport> MakeShmTransport(const EngineOptions& options) {
  const auto ranks = std::ranges::count(options.host_of, options.host_of[options.self]);
  const size_t share = std::bit_floor(kBudget / kSlots / std::max<size_t>(ranks - 1, 1));
  return std::make_unique<ShmTransport>(
      Host{.options = options,
           .slot_bytes = std::clamp(share, kSmallestSlot, kLargestSlot),
           .lends = ranks <= options.cores});
}

}  // namespace muster::collectives
