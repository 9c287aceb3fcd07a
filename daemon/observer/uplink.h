// An observer's connection to the root observer. For as long as it has none, it dials the root, and
// in turn those of the root's heirs that come before this observer.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "daemon/observer/host.h"
#include "proto/net/dial.h"

namespace muster::observer {

class Uplink {
 public:
  // Gets nothing if the connection is lost first.
  using OnAnswer = std::function<void(std::optional<v1::Answer>)>;
  using OnBulletin = std::function<void(const v1::Report&)>;

  Uplink(net::Loop& loop, const v1::Arrival& arrival, uint64_t observer, Host& host,
         OnBulletin on_bulletin);

  bool admitted() const { return admitted_; }
  bool ever_admitted() const { return ever_admitted_; }
  // Why the root has not admitted this observer.
  const std::string& trouble() const { return trouble_; }
  // The root's ports were closed when they were last tried.
  bool root_is_closed() const { return root_is_closed_; }
  const v1::ObserverFrame::Succession& succession() const { return succession_; }
  // How many heirs come before this observer; all of them if it is none.
  int heirs_before() const;

  // Gives up a root that has fallen silent. Call it only while the root has reason to poll.
  void CheckSilence();
  void Send(const v1::ObserverFrame& frame);
  // Only while `admitted`.
  void Ask(const v1::Query& query, OnAnswer on_answer);

 private:
  void Dial();
  void OnFrame(const v1::ObserverFrame& frame);
  // A host that is `slow` has kept this observer waiting, so its other ports are not tried.
  void Retry(absl::string_view why, bool slow = false);

  net::Loop& loop_;
  const v1::Arrival arrival_;
  const uint64_t observer_;
  Host& host_;
  const OnBulletin on_bulletin_;
  net::Timer timer_;
  std::optional<net::Dial> dial_;
  std::shared_ptr<net::Connection> connection_;  // A reply that takes time holds it weakly.
  v1::ObserverFrame::Succession succession_;
  int heir_index_ = -1;  // Of the heir that is dialed; -1 for the root.
  int port_index_ = 0;
  Instant heard_;
  bool root_is_closed_ = false;
  int rounds_ = 0;  // In which every port was tried in vain.
  bool admitted_ = false;
  bool ever_admitted_ = false;
  std::string trouble_ = "no reply yet";
  uint64_t last_query_ = 0;
  std::map<uint64_t, OnAnswer> queries_;
};

}  // namespace muster::observer
