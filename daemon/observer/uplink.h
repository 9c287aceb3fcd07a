// An observer's connection to the root observer, which it dials for as long as it has none.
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

  Uplink(net::Loop& loop, const v1::Arrival& arrival, Host& host, OnBulletin on_bulletin);

  bool admitted() const { return admitted_; }
  bool ever_admitted() const { return ever_admitted_; }
  // Why the root has not admitted this observer.
  const std::string& trouble() const { return trouble_; }

  void Send(const v1::ObserverFrame& frame);
  // Only while `admitted`.
  void Ask(const v1::Query& query, OnAnswer on_answer);

 private:
  void Dial();
  void OnFrame(const v1::ObserverFrame& frame);
  void Retry(absl::string_view why);

  net::Loop& loop_;
  const v1::Arrival arrival_;
  Host& host_;
  const OnBulletin on_bulletin_;
  net::Timer timer_;
  std::optional<net::Dial> dial_;
  std::shared_ptr<net::Connection> connection_;  // A reply that takes time holds it weakly.
  int port_index_ = 0;
  int rounds_ = 0;  // In which every port was tried in vain.
  bool admitted_ = false;
  bool ever_admitted_ = false;
  std::string trouble_ = "no reply yet";
  uint64_t last_query_ = 0;
  std::map<uint64_t, OnAnswer> queries_;
};

}  // namespace muster::observer
