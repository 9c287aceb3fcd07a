#include "client/links/connection_table.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "config/address.h"

namespace muster::client {
namespace {

// Turns a relay's file of the whole table into an ordinary chunk, if the file can be read.
void ReadTableFile(const net::ForkClosedFd& file, v1::TableChunk& chunk) {
  struct stat status = {};
  if (fstat(file.get(), &status) != 0 || status.st_size != chunk.total()) return;
  std::string& data = *chunk.mutable_data();
  data.resize(chunk.total());
  chunk.set_in_file(pread(file.get(), data.data(), data.size(), 0) != status.st_size);
}

// A family, or a list such as "^lo,docker", leaves the choice to the route to the root, whose
// source address is `routed_ip`, unless it rules that address out.
std::string IpToAdvertise(const InitConfig& init, const std::string& routed_ip) {
  if (!init.ip.empty()) return init.ip;
  const config::InterfaceFilter& filter = init.settings.interface;
  if (filter.ifname.empty() && filter.family == config::Family::kAny) return routed_ip;
  const auto interfaces = config::ListInterfaces();
  const auto choice =
      interfaces.ok() ? config::ChooseAddress(*interfaces, filter, routed_ip) : interfaces.status();
  if (!choice.ok()) {
    init.log->Warn(absl::StrCat(choice.status().message(), "; advertising ", routed_ip));
    return routed_ip;
  }
  if (!choice->warning.empty()) init.log->Warn(choice->warning);
  if (choice->interface.ip != routed_ip) {
    init.log->Info(absl::StrCat("advertising ", choice->interface.ip, " on ",
                                choice->interface.name, ": ", choice->why));
  }
  return choice->interface.ip;
}

net::Target WithZones(const InitConfig& init, net::Target target) {
  target.host = init.WithZone(target.host);
  target.source_ip = init.WithZone(target.source_ip);
  return target;
}

}  // namespace

void ConnectionTable::Do(const effect::DialRoot& dial) {
  net::Target target = WithZones(init_, dial.target);
  RootDialer::Options options{std::move(target), dial.timeout, dial.relay ? relay_socket_ : "",
                              dial.relay.value_or(v1::RelayRequest()), dial.relay_patience};
  entries_[dial.connection].root_dialer.emplace(
      loop_, init_, std::move(options), [this, id = dial.connection](RootDialer::Result result) {
        if (!result.connection) {
          on_event_(event::Dialed{id, std::move(result.error)});
          return;
        }
        Serve(id, std::move(result.connection));
        const auto address = net::Endpoint::FromIp(IpToAdvertise(init_, result.source_ip), 0);
        on_event_(event::Dialed{id, std::nullopt, result.daemon, result.relayed, result.reached,
                                result.source_ip, address ? address->bytes() : "",
                                result.root_address_error});
      });
}

void ConnectionTable::Do(const effect::DialPeer& dial) {
  entries_[dial.connection].dial.emplace(
      loop_, WithZones(init_, dial.target), init_.credentials, dial.timeout,
      [this, id = dial.connection, for_data = dial.for_data](net::Dial::Result result) {
        if (!result.connection) {
          on_event_(event::Dialed{id, std::move(result.error)});
          return;
        }
        result.connection->set_exact_reads(for_data);
        Serve(id, std::move(result.connection));
        on_event_(event::Dialed{id, std::nullopt, result.daemon});
      });
}

void ConnectionTable::Do(const effect::Send& send) {
  const auto entry = entries_.find(send.connection);
  if (entry == entries_.end() || !entry->second.connection) return;
  entry->second.connection->Queue(send.payload, send.stream);
  entry->second.connection->Flush();
}

void ConnectionTable::Accept(std::unique_ptr<net::Connection> connection, const v1::Link& link) {
  const ConnectionId id = next_accepted_++;
  // A neighbour's verdict may be larger than a stranger's frame.
  if (link.purpose() == v1::Link::CONTROL) connection->Trust();
  Serve(id, std::move(connection));
  on_event_(event::Accepted{id, link});
}

net::ForkClosedFd ConnectionTable::Release(ConnectionId id) {
  const auto entry = entries_.extract(id);
  return entry ? entry.mapped().connection->Release() : net::ForkClosedFd();
}

bool ConnectionTable::HasUnacknowledged() const {
  return std::ranges::any_of(entries_, [](const auto& entry) {
    const std::unique_ptr<net::Connection>& connection = entry.second.connection;
    tcp_info info = {};
    socklen_t size = sizeof(info);
    return connection &&
           getsockopt(connection->socket(), IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
           info.tcpi_unacked > 0;
  });
}

void ConnectionTable::Serve(ConnectionId id, std::unique_ptr<net::Connection> connection) {
  connection->Handle(
      [this, id, raw = connection.get()](uint32_t, v1::Frame& frame) {
        if (frame.table_chunk().in_file())
          ReadTableFile(raw->TakeFile(), *frame.mutable_table_chunk());
        // The sender stays until this is acknowledged, which TCP would put off for 40 ms.
        if (const int on = 1; frame.goodbye().last())
          setsockopt(raw->socket(), IPPROTO_TCP, TCP_QUICKACK, &on, sizeof(on));
        on_event_(event::Received{id, frame});
      },
      [this, id](const absl::Status& why) {
        entries_.erase(id);
        on_event_(
            event::Closed{id, why.ok() ? "the connection was closed" : std::string(why.message())});
      });
  entries_[id].connection = std::move(connection);
}

}  // namespace muster::client
