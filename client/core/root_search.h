// Decides where and when a rank dials its root, and when more tries cannot help.
#pragma once

#include <optional>
#include <random>

#include "client/core/events.h"
#include "client/core/join_state.h"

namespace muster::client {

class RootSearch {
 public:
  RootSearch(Context& context, JoinState& join);

  void Begin(const event::Listening& listening);
  // A root has taken this rank's hello.
  void OnWelcome(const v1::Welcome& welcome, const std::string& reached);
  // An embedded root says that its process is ending in good order.
  void OnRootStopping();
  void OnRefusedByAnotherJob() { refused_ = true; }

  struct Next {
    std::optional<v1::Finding> give_up;
    Instant dial_at = kNever;
  };
  Next OnError(const net::DialError& error);
  // A rank that finds the root's port closed cannot tell a root that has died from one that has yet
  // to start, and must wait. Near its deadline, this asks the daemon of the root's host which it
  // is.
  void AskAboutRoot(uint32_t daemon_port);
  void OnTestimonies(const v1::Testimonies& testimonies);
  // Why the init has run past its deadline without a verdict. `connected` is whether the rank has
  // a connection to the root at that moment.
  v1::Finding ExplainTimeout(bool connected, bool relay_in_doubt) const;

  net::Target target() const;
  Duration DialTimeout() const;
  // The port that is being tried is that of a root in this process.
  bool dials_own_root() const { return own_root_port_ == target().port; }
  bool has_own_root() const { return own_root_port_ != 0; }
  // Some root has taken this rank, and has not said that it is stopping.
  bool root_was_found() const { return root_was_found_; }
  // No dial has failed since a root last took this rank.
  bool first_try() const { return tries_ == 0; }
  // The rank in whose process the root runs, if the root has named one.
  std::optional<uint32_t> root_rank() const { return root_rank_; }

 private:
  std::optional<v1::Finding> Hopeless(const net::DialError& error) const;
  // What is wrong with the root's address itself, as advice. Empty if nothing is known to be.
  std::string DoubtAddress() const;
  Instant AfterBackoff();
  // The rank in whose process the root runs or is to run, if this rank has ever met that root.
  std::optional<uint32_t> KnownHolder() const;

  Context& context_;
  JoinState& join_;
  std::minstd_rand jitter_;
  uint16_t own_root_port_ = 0;
  std::optional<std::string> root_port_error_;
  size_t port_index_ = 0;
  int tries_ = 0;
  std::string last_error_;
  net::DialError::Kind last_kind_ = net::DialError::Kind::kNoReply;
  std::string reached_;
  std::optional<uint32_t> root_rank_;
  bool root_was_found_ = false;
  bool refused_ = false;
  bool loss_logged_ = false;
  bool asked_about_root_ = false;
  std::optional<v1::Sighting> dead_root_;
};

}  // namespace muster::client
