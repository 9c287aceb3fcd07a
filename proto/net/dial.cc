#include "proto/net/dial.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <cerrno>
#include <mutex>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace muster::net {

using Kind = DialError::Kind;

// getaddrinfo cannot be cancelled, so it runs on a thread that may outlive the dial and its loop.
struct Dial::Lookup {
  std::mutex mutex;
  Dial* dial = nullptr;  // Null once the Dial has been destroyed.
};

Dial::Dial(Loop& loop, Target target, Credentials credentials, Clock::duration timeout, Done done)
    : loop_(loop),
      target_(std::move(target)),
      credentials_(std::move(credentials)),
      timeout_(timeout),
      done_(std::move(done)),
      timer_(loop),
      lookup_(std::make_shared<Lookup>()) {
  lookup_->dial = this;
  loop_.Post([lookup = lookup_] {
    if (lookup->dial != nullptr) lookup->dial->Start();
  });
}

Dial::~Dial() {
  const std::lock_guard lock(lookup_->mutex);
  lookup_->dial = nullptr;
}

void Dial::Start() {
  const auto literal = target_.port == 0 ? Endpoint::Unix(target_.host)
                                         : Endpoint::FromIp(target_.host, target_.port);
  if (literal) {
    addresses_ = {*literal};
    TryNextAddress();
  } else if (target_.port == 0) {
    Finish({nullptr, {Kind::kResolve, absl::StrCat("bad socket path \"", target_.host, "\"")}});
  } else {
    Resolve();
  }
}

void Dial::Resolve() {
  const auto fail = [this](absl::string_view why) {
    Finish({nullptr, {Kind::kResolve, absl::StrCat("DNS look-up of ", target_.host, ": ", why)}});
  };
  timer_.After(timeout_, [fail] { fail("no reply"); });
  const auto look_up = [lookup = lookup_, target = target_, fail] {
    addrinfo* list = nullptr;
    const auto find = [&](int family) {
      const addrinfo hints{.ai_family = family, .ai_socktype = SOCK_STREAM};
      return getaddrinfo(target.host.c_str(), std::to_string(target.port).c_str(), &hints, &list);
    };
    int error = find(target.family);
    // The family is that of the ranks' own addresses, and the root may have none in it.
    if (error != 0 && target.family != AF_UNSPEC) error = find(AF_UNSPEC);
    std::vector<Endpoint> addresses;
    for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
      addresses.emplace_back(entry->ai_addr, entry->ai_addrlen);
    }
    if (list != nullptr) freeaddrinfo(list);
    const std::lock_guard lock(lookup->mutex);
    if (lookup->dial == nullptr) return;
    lookup->dial->loop_.Post([lookup, addresses, error, fail] {
      if (lookup->dial == nullptr || !lookup->dial->done_) return;
      if (addresses.empty()) {
        fail(absl::AsciiStrToLower(gai_strerror(error)));
      } else {
        lookup->dial->addresses_ = addresses;
        lookup->dial->TryNextAddress();
      }
    });
  };
  try {
    StartThread("muster-dns", look_up).detach();
  } catch (const std::system_error& error) {
    fail(absl::StrCat("cannot start a thread: ", error.what()));
  }
}

void Dial::TryNextAddress() {
  const Endpoint& address = addresses_[next_address_++];
  source_ = {};
  connecting_ =
      ForkClosedFd(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int fd = connecting_.get();
  bool ok = fd >= 0;
  if (ok && address.family() != AF_UNIX) {
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    const auto source = Endpoint::FromIp(target_.source_ip, 0);
    if (source && source->family() == address.family() && source->local() == address.local()) {
      source_ = *source;
      setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
      ok = bind(fd, source->address(), source->length()) == 0;
    }
  }
  if (!ok || (connect(fd, address.address(), address.length()) != 0 && errno != EINPROGRESS)) {
    FailConnect(errno);
    return;
  }
  source_ = Endpoint::LocalOf(fd);
  timer_.After(timeout_, [this] {
    if (connection_) {
      FailAddress(Kind::kNotMuster, "connected, but no answer came");
    } else {
      FailConnect(ETIMEDOUT);
    }
  });
  watch_.emplace(loop_, fd);
  watch_->OnWritable([this] { OnConnected(); });
}

void Dial::OnConnected() {
  int error = 0;
  socklen_t length = sizeof(error);
  getsockopt(connecting_.get(), SOL_SOCKET, SO_ERROR, &error, &length);
  // When a closed local port is dialed often enough, the kernel picks that same port as the source,
  // and TCP connects the socket to itself. Nobody listens then, so it counts as a refusal.
  const Endpoint& address = addresses_[next_address_ - 1];
  if (address.port() != 0 && source_.port() == address.port() &&
      source_.bytes() == address.bytes()) {
    error = ECONNREFUSED;
  }
  if (error != 0) {
    FailConnect(error);
    return;
  }
  watch_.reset();
  connection_ = std::make_unique<Connection>(loop_, std::move(connecting_));
  connection_->Flush();
  connection_->Handle([this](uint32_t, v1::Frame& frame) { OnFrame(frame); },
                      [this](const absl::Status& why) {
                        FailAddress(absl::IsUnimplemented(why) ? Kind::kVersion : Kind::kNotMuster,
                                    why.ok() ? "closed before the handshake" : why.message());
                      });
}

void Dial::OnFrame(const v1::Frame& frame) {
  if (frame.has_challenge() && !expected_mac_) {
    const v1::Challenge& challenge = frame.challenge();
    if (challenge.exhausted_limit() != 0) {
      FailAddress(Kind::kBusy,
                  absl::StrCat("that process has used up the ", challenge.exhausted_limit(),
                               " file descriptors that it is allowed"));
      return;
    }
    if (!credentials_.empty() && !challenge.shares_secret() && !challenge.daemon()) {
      FailAddress(Kind::kUnauthorized, "this side has a secret, and that side has none");
      return;
    }
    daemon_ = challenge.daemon();
    v1::Frame reply;
    *reply.mutable_proof() = credentials_.Prove(challenge);
    expected_mac_ = credentials_.AcceptanceMac(challenge, reply.proof());
    connection_->Send(reply);
  } else if (frame.has_accepted() && expected_mac_) {
    if (frame.accepted().mac() != *expected_mac_) {
      FailAddress(Kind::kUnauthorized, "that side could not prove the job's secret");
      return;
    }
    connection_->Trust();
    Finish({std::move(connection_), {}, daemon_});
  } else if (frame.has_refusal()) {
    FailAddress(Kind::kUnauthorized, frame.refusal().finding().detail());
  } else {
    FailAddress(Kind::kNotMuster, "it broke the order of the handshake");
  }
}

void Dial::FailConnect(int error) {
  if (error == EMFILE || error == ENFILE) {
    FailAddress(Kind::kExhausted, ErrorText(error));
  } else if (error == ECONNREFUSED || error == ENOENT) {
    FailAddress(Kind::kRefused, "connection refused (nothing listens there)");
  } else if (error == ECONNRESET || error == EPIPE) {
    FailAddress(Kind::kNotMuster, ErrorText(error));
  } else {
    FailAddress(Kind::kNoReply, error == ETIMEDOUT ? "no reply" : ErrorText(error));
  }
}

void Dial::FailAddress(Kind kind, absl::string_view why) {
  const std::string from = source_.bytes().empty() ? "" : " from " + source_.ip();
  DialError error{
      kind, absl::StrCat("connect to ", addresses_[next_address_ - 1].ToString(), from, ": ", why)};
  watch_.reset();
  connecting_ = {};
  connection_.reset();
  expected_mac_.reset();
  // Try the next address only if nobody answered at this one: an answer is about the right host.
  if (next_address_ < addresses_.size() && (kind == Kind::kRefused || kind == Kind::kNoReply)) {
    TryNextAddress();
  } else {
    Finish({nullptr, std::move(error)});
  }
}

void Dial::Finish(Result result) {
  timer_.Cancel();
  std::exchange(done_, nullptr)(std::move(result));
}

}  // namespace muster::net
