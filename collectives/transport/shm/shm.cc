#include "collectives/transport/shm/shm.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <optional>
#include <vector>

#include "collectives/transport/shm/board.h"
#include "collectives/transport/shm/handoff.h"
#include "collectives/transport/shm/peer_socket.h"
#include "collectives/transport/shm/shares.h"
#include "collectives/transport/shm/slot_ring.h"
#include "collectives/transport/shm/slot_writer.h"

namespace muster::collectives {
namespace {

// Up to this size, a copy through the ring costs less than the sender's wait for its reader.
constexpr size_t kMostAlwaysCopied = size_t{64} << 10;
// A smaller payload is copied for each reader, which costs less than naming a place on the board.
constexpr size_t kLeastBoardBytes = size_t{4} << 10;
// How much of a slot the receiver prefetches as soon as it sees that the slot is full.
constexpr size_t kPrefetchedBytes = 1024;

void Prefetch(const std::byte* data, size_t bytes) {
  for (size_t i = 0; i < std::min(bytes, kPrefetchedBytes); i += sizeof(Slot)) {
    __builtin_prefetch(data + i);
  }
}

// The labels of the files that the socket passes. Any other label stands for a ring without
// buffers, and is the logarithm of that ring's slot size.
constexpr uint8_t kRingWithBuffers = 254;
constexpr uint8_t kAllocation = 255;

class ShmLink final : public Link {
 public:
  // `layout` is for the ring that this end writes. The others outlive the link, and `board` is null
  // if the peer cannot read one.
  ShmLink(Fd socket, RingLayout layout, const OwnShares& shares, Board* board)
      : socket_(std::move(socket)), layout_(layout), shares_(shares), board_(board) {}

  Progress Send(const Header& header, const std::byte* payload) override {
    if (!out_.mapped()) {
      if (std::optional<LinkError> error = CreateRing()) return Fail(*std::move(error));
    }
    Progress progress = Progress::kBlocked;
    while (progress != Progress::kDone && HasSlot()) {
      const size_t left = header.bytes - sent_;
      if (out_.TakesBuffer(left)) {
        uint64_t& last_slot = slot_of_buffer_[out_.next_buffer()];
        if (!HasFreed(last_slot)) break;
        last_slot = written_ + 1;
      }
      Slot& slot = out_.slot(written_);
      const std::span<std::byte> piece = out_.TakePiece(slot, left);
      writer_.Write(piece.data(), payload + sent_, piece.size());
      if (sent_ == 0) slot.header = header;
      Handoff::Fill(slot.number, ++written_);
      progress = Advance(sent_, piece.size(), header);
    }
    return Conclude(progress, out_.control().receiver);
  }

  Progress Lend(const Header& header, const std::byte* payload, Loan loan) override {
    const OwnShares::Share* share = ShareFor(header, payload, loan);
    return share != nullptr ? Share(header, payload, *share) : Send(header, payload);
  }

  Progress Fan(const Header& header, const std::byte* payload, Loan loan, bool first) override {
    if (board_ == nullptr) return Link::Fan(header, payload, loan, first);
    if (first) board_->Forget();
    if (const OwnShares::Share* share = ShareFor(header, payload, loan)) {
      return Share(header, payload, *share);
    }
    const bool fits = header.bytes >= kLeastBoardBytes && header.bytes <= Board::kPlaceBytes;
    return fits && MayRefer() ? SendByBoard(header, payload) : Send(header, payload);
  }

  Progress Flush() override {
    if (HasFreed(lent_)) return Progress::kDone;
    return Blocked();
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
      size_t bytes = expected.bytes - received_;
      if ((slot.number.load(std::memory_order_relaxed) & Slot::kShared) != 0) {
        if (std::optional<LinkError> error = ReadShare(slot, sink)) return Fail(*std::move(error));
      } else if (bytes != 0) {
        const std::span<const std::byte> piece = in_.TakePiece(slot, bytes);
        bytes = piece.size();
        Prefetch(piece.data(), bytes);
        sink.Take(received_, piece);
      }
      Handoff::Free(in_.control().consumed, ++read_);
      progress = Advance(received_, bytes, expected);
    }
    return Conclude(progress, in_.control().sender);
  }

  Progress Peek() override {
    if (!in_.mapped() || heard_) return AwaitRing();
    if (received_ != 0 || HasData()) return Progress::kDone;
    return Blocked();
  }

  // The fast path has no fence, so the peer may miss that this rank has just gone to sleep. The
  // first sleep is therefore short; by its end each side sees what the other wrote.
  Wakeup Arm(Direction direction) override {
    ReadSocket();
    std::atomic<uint32_t>* sleep = SleepOf(direction);
    Wakeup wakeup{socket_.fd(), POLLIN};
    if (sleep != nullptr && sleep->exchange(kOnSocket) != kOnSocket) {
      wakeup.at_most = std::chrono::milliseconds(1);
    }
    return wakeup;
  }

  void Nap(Direction direction) override {
    std::atomic<uint32_t>* sleep = SleepOf(direction);
    if (sleep == nullptr) return;
    sleep->store(kOnFutex);
    if (!(direction == Direction::kSend ? HasFreed(awaited_) : HasData())) {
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

  // Whether the next slot can name where a whole payload lies.
  bool MayRefer() const { return sent_ == 0 && out_.mapped(); }

  // Null if the payload is to be copied.
  const OwnShares::Share* ShareFor(const Header& header, const std::byte* payload, Loan loan) {
    if (header.bytes <= kMostAlwaysCopied || loan == Loan::kNone || !MayRefer()) return nullptr;
    const OwnShares::Share* share = shares_.Find({payload, header.bytes});
    // A payload that has just been written is in this core's cache, where a distant reader is slow
    // to get it, and this rank then slow to get the memory back.
    return share != nullptr && (loan == Loan::kUncached || writer_.Skip()) ? share : nullptr;
  }

  Progress SendByBoard(const Header& header, const std::byte* payload) {
    uint64_t& oldest = board_slots_[board_messages_ % board_slots_.size()];
    if (!HasSlot() || !HasFreed(oldest)) return Blocked();
    if (!board_->is_open()) {
      Fd file;
      Mapping memory;
      if (auto error = MakeSharedMemory(Board::kBytes, file, memory))
        return Fail(*std::move(error));
      board_->Open(std::move(file), std::move(memory));
    }
    if (board_->current() == nullptr) {
      std::byte* place = board_->Take();
      if (place == nullptr) return Send(header, payload);  // Other peers hold every place.
      writer_.Write(place, payload, header.bytes);
    }
    ++board_messages_;
    oldest = written_ + 1;
    board_->AddReader(out_.control().consumed, oldest);
    return Share(header, board_->current(), board_->share());
  }

  Progress Share(const Header& header, const std::byte* payload, const OwnShares::Share& share) {
    if (!HasSlot()) return Blocked();
    if (passed_.size() <= share.index) passed_.resize(share.index + 1);
    const bool fresh = std::exchange(passed_[share.index], share.serial) != share.serial;
    if (fresh) {
      std::optional<LinkError> error;
      share.allocation->WithFile([&](int file) { error = socket_.Pass(kAllocation, file); });
      if (error) return Fail(*std::move(error));
    }
    const auto offset = static_cast<uint64_t>(payload - share.allocation->bytes().data());
    Slot& slot = out_.slot(written_);
    slot.header = header;
    slot.tiny = std::bit_cast<decltype(slot.tiny)>(SharedPayload{offset, share.index, fresh});
    Handoff::Fill(slot.number, ++written_ | Slot::kShared);
    if (share.index != kBoardIndex) lent_ = written_;
    return Conclude(Progress::kDone, out_.control().receiver);
  }

  Progress AwaitRing() {
    if (!in_.mapped()) ReadSocket();
    // ReadSocket may have consumed a byte that was meant to wake this rank, so the engine must look
    // again before it sleeps.
    if (std::exchange(heard_, false)) return Progress::kMoved;
    return Blocked();
  }

  // Whether the receiver has emptied that many slots.
  bool HasFreed(uint64_t slots) {
    if (freed_ >= slots) return true;
    awaited_ = slots;
    freed_ = Handoff::Freed(out_.control().consumed);
    return freed_ >= slots;
  }

  bool HasSlot() { return written_ < layout_.slots || HasFreed(written_ + 1 - layout_.slots); }

  bool HasData() const {
    return (Handoff::NumberOf(in_.slot(read_).number) & ~Slot::kShared) == read_ + 1;
  }

  std::atomic<uint32_t>* SleepOf(Direction direction) const {
    if (direction == Direction::kSend) return out_.mapped() ? &out_.control().sender : nullptr;
    return in_.mapped() ? &in_.control().receiver : nullptr;
  }

  Progress Blocked() { return socket_.broken() ? Fail(*socket_.broken()) : Progress::kBlocked; }

  Progress Conclude(Progress progress, std::atomic<uint32_t>& peer) {
    if (progress == Progress::kBlocked) return Blocked();
    if (peer.load(std::memory_order_relaxed) != kAwake) Wake(peer);
    return progress;
  }

  void Wake(std::atomic<uint32_t>& peer) {
    const uint32_t sleep = peer.exchange(kAwake);
    if (sleep == kOnFutex) syscall(SYS_futex, &peer, FUTEX_WAKE, 1);
    if (sleep == kOnSocket) socket_.Ring();
  }

  [[gnu::noinline]] std::optional<LinkError> ReadShare(const Slot& slot, Sink& sink) {
    const auto where = std::bit_cast<SharedPayload>(slot.tiny);
    if (where.fresh != 0) ReadSocket();
    const std::byte* payload = peer_shares_.Locate(where, slot.header.bytes);
    if (payload == nullptr) {
      return socket_.broken().value_or(
          LinkError{.what = "the peer named memory that it has not shared"});
    }
    sink.Take(0, {payload, slot.header.bytes});
    if (where.index == kBoardIndex || !Handoff::WasWithdrawn(in_.control().withdrawn)) {
      return std::nullopt;
    }
    return LinkError{.what = "the peer gave up its call"};
  }

  std::optional<LinkError> CreateRing() {
    Fd file;
    Mapping memory;
    if (auto error = MakeSharedMemory(layout_.bytes(), file, memory)) return error;
    out_ = SlotRing(layout_, std::move(memory));
    out_.control().layout = layout_;
    return socket_.Pass(
        layout_.buffers != 0 ? kRingWithBuffers : std::countr_zero(layout_.slot_bytes), file.get());
  }

  void ReadSocket() {
    const bool awaits_ring = !in_.mapped();
    const bool came = socket_.Read(
        [this](uint8_t label, Mapping memory) { return Attach(label, std::move(memory)); });
    heard_ = heard_ || (came && awaits_ring);
  }

  std::optional<LinkError> Attach(uint8_t label, Mapping memory) {
    if (label == kAllocation) {
      peer_shares_.Attach(std::move(memory));
      return std::nullopt;
    }
    RingLayout layout{kPlainSlots, uint32_t{1} << (label % 32U)};
    if (label == kRingWithBuffers && memory.size() >= sizeof(Control)) {
      layout = reinterpret_cast<const Control*>(memory.data())->layout;
    }
    if (in_.mapped() || !IsValid(layout) || memory.size() != layout.bytes()) {
      return LinkError{.what = "the peer passed shared memory that is not a ring of slots"};
    }
    in_ = SlotRing(layout, std::move(memory));
    return std::nullopt;
  }

  PeerSocket socket_;
  const RingLayout layout_;
  const OwnShares& shares_;
  Board* const board_;
  SlotRing out_;
  SlotWriter writer_;
  // Counts of outgoing slots: written, known to be emptied, that the sender last waited to have
  // emptied, and up to the last that was shared.
  uint64_t written_ = 0;
  uint64_t freed_ = 0;
  uint64_t awaited_ = 0;
  uint64_t lent_ = 0;
  std::array<uint64_t, kMostBuffers> slot_of_buffer_{};  // The number of its latest slot.
  // The slots of the latest messages on the board. A link keeps to fewer than the board has places,
  // so that a slow reader holds up the sender at that reader's link, and gets the blame.
  std::array<uint64_t, Board::kPlaces - 1> board_slots_{};
  uint64_t board_messages_ = 0;
  std::vector<uint64_t> passed_;  // By a share's index: the serial of the share that the peer has.
  size_t sent_ = 0;               // Bytes of the current message.
  SlotRing in_;
  uint64_t read_ = 0;
  size_t received_ = 0;
  PeerShares peer_shares_;
  bool heard_ = false;  // The socket was read while the incoming ring was still awaited.
};

class ShmTransport final : public Transport {
 public:
  explicit ShmTransport(const EngineOptions& options)
      : options_(options),
        host_ranks_(std::ranges::count(options.host_of, options.host_of[options.self])) {}

  absl::StatusOr<std::unique_ptr<Link>> Open(Rank /*peer*/, Lane lane, Fd socket) override {
    return std::make_unique<ShmLink>(std::move(socket), LayoutFor(options_, host_ranks_, lane),
                                     shares_, options_.edition > 0 ? &board_ : nullptr);
  }

  absl::Status Register(void* buffer, size_t bytes) override {
    // A peer of edition 0 could not read a share.
    if (options_.edition > 0) shares_.Add({static_cast<const std::byte*>(buffer), bytes});
    return absl::OkStatus();
  }

  absl::Status Deregister(void* buffer) override {
    shares_.Remove(static_cast<const std::byte*>(buffer));
    return absl::OkStatus();
  }

 private:
  const EngineOptions& options_;
  const size_t host_ranks_;
  OwnShares shares_;
  Board board_;
};

}  // namespace

std::unique_ptr<Transport> MakeShmTransport(const EngineOptions& options) {
  return std::make_unique<ShmTransport>(options);
}

}  // namespace muster::collectives
