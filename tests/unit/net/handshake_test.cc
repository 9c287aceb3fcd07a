// Credentials, Dial, Gate and OneShotQuery: the two sides of a connection's first frames.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <boost/algorithm/hex.hpp>
#include <list>

#include "absl/strings/escaping.h"
#include "proto/net/dial.h"
#include "proto/net/gate.h"
#include "proto/net/one_shot_query.h"
#include "tests/unit/net/stepped_loop.h"

namespace muster::net {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Kind = DialError::Kind;
using namespace std::chrono_literals;

std::string FromHex(const std::string& digits) { return boost::algorithm::unhex(digits); }

// These bytes passed between processes of release 0.1.0 whose token file held "s3cret\r\n".
TEST(Credentials, AgreeWithTheFirstRelease) {
  const Credentials credentials("s3cret");
  v1::Challenge challenge;
  v1::Proof proof;
  challenge.set_nonce(FromHex("45b4aeb3f350769bfdaa4853af78d0ae"));
  proof.set_nonce(FromHex("a781e17f947ed0ab9ca115cd283924b2"));
  proof.set_mac(FromHex("147fedd5648ff435e5179bfc46efe23ada3911a0e5b1a12d6cd3115d7c5bfa70"));
  EXPECT_EQ(credentials.Verify(challenge, proof).value(), kSharedKey);
  EXPECT_EQ(absl::BytesToHexString(credentials.AcceptanceMac(challenge, proof)),
            "78c96fb37d94a9127c34a82d85adf21deea8746bc77b1af2e28d478dcad77acd");

  challenge.set_nonce(FromHex("a3cf2debdb292f6ed820416731043c30"));
  proof.Clear();
  proof.set_nonce(FromHex("389c1eb2b2c9ba3253ca5e8991a929df"));
  proof.set_public_key(credentials.PublicKey());
  proof.set_signature(
      FromHex("bbfbe89eae1e530d6038a2313787c40aaed1c42dc9e8c7ac323c2efad827be7a"
              "ec2bdb3c5fd50d46064762cb4bf4755055bb65e4f757fc397e76ce60d4c80703"));
  EXPECT_EQ(absl::BytesToHexString(Credentials().Verify(challenge, proof).value()),
            "4a245eda0cf51965e300b62f774fc9b3bf3f72738d303fbbc282d9460dcdae02");
}

TEST(Credentials, AProofHoldsOnlyForItsOwnChallengeAndRole) {
  const Credentials dialer("secret");
  for (const Credentials& listener : {dialer, Credentials()}) {
    const v1::Challenge challenge = listener.Challenge(/*daemon=*/listener.empty());
    v1::Proof proof = dialer.Prove(challenge);
    EXPECT_TRUE(listener.Verify(challenge, proof).ok());
    EXPECT_FALSE(listener.Verify(listener.Challenge(listener.empty()), proof).ok());
  }
  const v1::Challenge challenge = dialer.Challenge(/*daemon=*/false);
  v1::Proof reflected = dialer.Prove(challenge);
  reflected.set_mac(dialer.AcceptanceMac(challenge, reflected));
  EXPECT_FALSE(dialer.Verify(challenge, reflected).ok());
}

class HandshakeTest : public testing::Test {
 protected:
  Target OpenGate(const char* secret, bool daemon = false) {
    gate_ = std::make_unique<Gate>(
        *loop_, Gate::Options{.credentials = Credentials(secret),
                              .daemon = daemon,
                              .on_caller = [this](auto connection, const Caller& caller, uint32_t,
                                                  v1::Frame&) {
                                callers_.push_back(caller);
                                admitted_.emplace_back(loop_, std::move(connection));
                              }});
    ForkClosedFd listener = ListenTcp("127.0.0.1", {}).value();
    const Target target{"127.0.0.1", Endpoint::LocalOf(listener.get()).port()};
    gate_->AddListener(std::move(listener));
    return target;
  }

  Dial::Result DialOnce(const Target& target, const char* secret, Clock::duration timeout = 30s) {
    std::vector<Dial::Result> results;
    const Dial dial(*loop_, target, Credentials(secret), timeout,
                    [&](Dial::Result result) { results.push_back(std::move(result)); });
    loop_.Until([&] { return !results.empty(); });
    return std::move(results[0]);
  }

  // Dials, sends a first frame, and returns what the gate then knows of the caller.
  Caller Admitted(const Target& target, const char* secret) {
    const Dial::Result result = DialOnce(target, secret);
    if (!result.connection) throw std::runtime_error(result.error.text);
    callers_.clear();
    result.connection->Send(FrameOf("hello { }"));
    loop_.Until([&] { return !callers_.empty(); });
    return callers_[0];
  }

  // A dial to a listener that answers the connection with `bytes`.
  DialError ErrorFromListenerThatSays(absl::string_view bytes, Clock::duration timeout = 30s) {
    const ForkClosedFd listener = ListenTcp("127.0.0.1", {}).value();
    ForkClosedFd accepted;
    Watch watch(*loop_, listener.get());
    watch.OnReadable([&] {
      accepted = ForkClosedFd(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      send(accepted.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    });
    return DialOnce({"127.0.0.1", Endpoint::LocalOf(listener.get()).port()}, "secret", timeout)
        .error;
  }

  SteppedLoop loop_;
  std::unique_ptr<Gate> gate_;
  std::vector<Caller> callers_;
  std::list<TestPeer> admitted_;
};

TEST_F(HandshakeTest, ARootLearnsWhetherTheCallerHasItsSecret) {
  const Target root = OpenGate("secret");
  EXPECT_EQ(Admitted(root, "secret").key, kSharedKey);
  EXPECT_EQ(Admitted(root, "").key, "");
  EXPECT_EQ(gate_->strangers(), 0);
  EXPECT_EQ(DialOnce(root, "another").error.kind, Kind::kUnauthorized);
  EXPECT_EQ(gate_->strangers(), 1);
}

TEST_F(HandshakeTest, ADaemonTellsJobsApartWithoutTheirSecrets) {
  const Target daemon = OpenGate("", /*daemon=*/true);
  EXPECT_TRUE(DialOnce(daemon, "one").daemon);
  EXPECT_EQ(Admitted(daemon, "one").key, Credentials("one").PublicKey());
  EXPECT_NE(Admitted(daemon, "two").key, Credentials("one").PublicKey());
}

TEST_F(HandshakeTest, ADialerWithASecretRefusesARootWithout) {
  EXPECT_EQ(DialOnce(OpenGate(""), "secret").error.kind, Kind::kUnauthorized);
  EXPECT_THAT(callers_, IsEmpty());
}

TEST_F(HandshakeTest, OnlyAUnixSocketTellsTheCallersUser) {
  EXPECT_FALSE(Admitted(OpenGate(""), "").uid);
  const std::string path = "@muster-test-" + std::to_string(RandomId());
  gate_->AddListener(Listen(Endpoint::Unix(path).value_or(Endpoint())).value());
  const Caller caller = Admitted({path}, "");
  EXPECT_EQ(caller.uid, geteuid());
  EXPECT_EQ(caller.pid, getpid());
}

TEST_F(HandshakeTest, TheGateDropsACallerThatSkipsTheProof) {
  const Endpoint address =
      Endpoint::FromIp("127.0.0.1", OpenGate("secret").port).value_or(Endpoint());
  ForkClosedFd raw(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  ASSERT_EQ(connect(raw.get(), address.address(), address.length()), 0);
  TestPeer caller(loop_, std::move(raw));
  EXPECT_TRUE(caller.Receive().frame.has_challenge());
  caller.Send("hello { }");
  EXPECT_TRUE(caller.AwaitClose().ok());
  EXPECT_THAT(callers_, IsEmpty());
  EXPECT_EQ(gate_->strangers(), 1);
}

TEST_F(HandshakeTest, ADialSaysWhatItFound) {
  EXPECT_EQ(DialOnce({"@muster-test-" + std::to_string(RandomId())}, "").error.kind,
            Kind::kRefused);
  EXPECT_EQ(ErrorFromListenerThatSays("SSH-2.0\r\n").kind, Kind::kNotMuster);
  EXPECT_THAT(ErrorFromListenerThatSays("", 500ms).text,
              testing::AnyOf(HasSubstr("no answer"), HasSubstr("no reply")));
  EXPECT_EQ(ErrorFromListenerThatSays({"MSTR\7\0\7\0\0\0\0\0\r\n\r\n", 16}).kind, Kind::kVersion);

  std::string without_proof(proto::Preamble());
  for (const char* text : {"challenge { shares_secret: true }", "accepted { mac: 'wrong' }"}) {
    const proto::Payload payload = proto::Encode(FrameOf(text));
    const proto::FrameHeader header = proto::EncodeHeader(payload->size(), 0);
    without_proof.append(header.data(), header.size()).append(*payload);
  }
  EXPECT_THAT(ErrorFromListenerThatSays(without_proof).text, HasSubstr("could not prove"));
}

TEST_F(HandshakeTest, AQueryEndsWithItsAnswerOrWithTheClose) {
  const Target root = OpenGate("secret");
  for (const bool answers : {true, false}) {
    admitted_.clear();
    std::vector<OneShotQuery::Result> results;
    const OneShotQuery query(
        *loop_, root, Credentials("secret"), FrameOf("query { }"), 30s,
        [&](OneShotQuery::Result result) { results.push_back(std::move(result)); });
    loop_.Until([&] { return !admitted_.empty(); });
    admitted_.back().Send("heartbeat { }");
    if (answers) admitted_.back().Send("answer { message: 'yes' }");
    admitted_.back().Close();
    loop_.Until([&] { return !results.empty(); });
    EXPECT_EQ(results[0].answer.value_or(v1::Answer()).message(), answers ? "yes" : "");
    EXPECT_EQ(results[0].error.text, answers ? "" : "127.0.0.1: closed without an answer");
  }
}

}  // namespace
}  // namespace muster::net
