#include "collectives/runtime/exchange.h"

#include <algorithm>
#include <utility>

namespace muster::collectives {
namespace {

// Adds one rank's input to the partial results in scratch memory.
class AddSink final : public Sink {  // NOLINT(*-virtual-class-destructor): it is final.
 public:
  AddSink(const Reducer& reducer, std::byte* scratch, bool first)
      : reducer_(reducer), scratch_(scratch), first_(first) {}

  void Take(size_t offset, std::span<const std::byte> piece) override {
    const int shift = reducer_.Shift(Buffer::kInput);
    const Target partial{scratch_ + (offset >> shift << reducer_.Shift(Buffer::kScratch)),
                         Buffer::kScratch};
    const Source input{piece.data(), Buffer::kInput};
    if (first_) {
      reducer_.Copy(partial, input, piece.size() >> shift);
    } else {
      reducer_.Combine(partial, {partial.data, partial.form}, input, piece.size() >> shift);
    }
  }
  std::byte* place() const override { return nullptr; }

 private:
  const Reducer& reducer_;
  std::byte* scratch_;
  bool first_;
};

// Tries every flow once, and drops those that are done. False if one has failed.
template <typename Flows, typename Step>
bool AdvanceAll(Flows& flows, Movement& movement, const Step& step) {
  for (size_t i = flows.size(); i-- > 0;) {
    const Progress progress = step(flows[i]);
    if (!movement.Add(progress)) return false;
    if (progress != Progress::kDone) continue;
    flows[i] = flows.back();
    flows.pop_back();
  }
  return true;
}

}  // namespace

void Exchange::Start(const Call& call, Header header, std::byte* scratch, Loan loan) {
  const Signature& signature = call.signature;
  const Rank self = options_.self;
  const auto size = static_cast<int>(options_.host_of.size());
  const size_t element = SizeOf(signature.type);
  const auto passes = [&](Rank from, Rank to) {
    return (signature.kind != Kind::kGatherV || to == signature.root) &&
           (signature.kind != Kind::kScatterV || from == signature.root);
  };
  const auto flow = [&](Rank peer, uint64_t count) {
    header.count = count;
    return Flow(
        links_.Get(peer, kCollectiveLane), header,
        Reduces(signature.kind) ? kReducedMessageBytes : MessageBytes(options_, links_, peer));
  };
  loan_ = loan;
  if (Reduces(signature.kind)) {
    reduction_ = Reduction{.reducer = Reducer(signature, size),
                           .result = static_cast<std::byte*>(call.recv),
                           .scratch = scratch,
                           .bytes = BytesOf(call)};
  }
  const auto* send = static_cast<const std::byte*>(call.send);
  auto* recv = static_cast<std::byte*>(call.recv);
  for (Rank peer = 0; peer < size; ++peer) {
    const uint64_t sent = call.send_counts != nullptr ? call.send_counts[peer] : signature.count;
    const uint64_t due = call.recv_counts != nullptr ? call.recv_counts[peer] : signature.count;
    if (peer != self) {
      if (passes(self, peer)) outgoing_.push_back({flow(peer, sent), send});
      if (reduction_) {
        reduction_->flows.push_back(flow(peer, due));
      } else if (passes(peer, self)) {
        incoming_.push_back({flow(peer, due), recv});
      }
    } else if (reduction_) {
      reduction_->own = send;
    } else if (passes(self, self)) {
      std::copy_n(send, sent * element, recv);
    }
    if (call.send_counts != nullptr) send += sent * element;
    if (call.recv_counts != nullptr) recv += due * element;
  }
}

Progress Exchange::Advance() {
  Movement movement;
  const auto send = [&](Outgoing& out) { return out.flow.Send(links_, out.block, loan_); };
  const auto receive = [&](Incoming& in) { return in.flow.Receive(links_, in.block); };
  if (!AdvanceAll(outgoing_, movement, send) || !AdvanceAll(incoming_, movement, receive) ||
      (reduction_ && !movement.Add(Reduce()))) {
    return Progress::kFailed;
  }
  const bool done = outgoing_.empty() && incoming_.empty() && !reduction_;
  return done ? Progress::kDone : movement.progress();
}

// Takes the input of one rank to one message.
Progress Exchange::Reduce() {
  Reduction& reduction = *reduction_;
  const Reducer& reducer = reduction.reducer;
  const size_t bytes = std::min(reduction.bytes - reduction.done, kReducedMessageBytes);
  AddSink sink(reducer, reduction.scratch, reduction.next == 0);
  if (reduction.next != options_.self) {
    Flow& flow = reduction.flows[reduction.next - (reduction.next > options_.self ? 1 : 0)];
    const Progress progress = flow.Receive(links_, sink);
    if (progress != Progress::kDone && flow.done() == reduction.done) return progress;
  } else if (bytes != 0) {
    sink.Take(0, {reduction.own + reduction.done, bytes});
  }
  if (++reduction.next <= std::ssize(reduction.flows)) return Progress::kMoved;
  if (bytes != 0) {
    reducer.Copy({reduction.result + reduction.done, Buffer::kOutput},
                 {reduction.scratch, Buffer::kScratch}, bytes >> reducer.Shift(Buffer::kInput));
  }
  reduction.next = 0;
  reduction.done += bytes;
  if (reduction.done == reduction.bytes) reduction_.reset();
  return Progress::kMoved;
}

}  // namespace muster::collectives
