#include "client/cli/bootstrap/cluster.h"

#include <cerrno>
#include <cstring>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/wire/framing.h"

namespace muster::cli::bootstrap {
namespace {

std::string NameOf(uint32_t host) { return absl::StrFormat("sim-%07d", host); }

// Only ever written into the table: the connections are all on loopback.
std::string AddressOf(uint32_t host) {
  return {10, static_cast<char>(host >> 16), static_cast<char>(host >> 8), static_cast<char>(host)};
}

uint16_t PortOf(uint32_t rank) { return 20000 + (rank * 2654435761U) % 9500; }

}  // namespace

std::vector<std::vector<uint32_t>> Cluster::Connections() const {
  std::vector<std::vector<uint32_t>> connections(direct ? ranks : hosts());
  for (uint32_t rank = 0; rank < ranks; ++rank) {
    if (!missing.contains(rank)) connections[direct ? rank : rank / ranks_per_host].push_back(rank);
  }
  std::erase_if(connections, [](const auto& carried) { return carried.empty(); });
  return connections;
}

v1::Hello Cluster::Hello(uint32_t rank) const {
  const uint32_t host = rank / ranks_per_host;
  v1::Hello hello;
  hello.mutable_identity()->set_job("bootstrap");
  hello.mutable_identity()->set_init("1");
  hello.set_rank(rank);
  hello.set_world_size(ranks);
  hello.set_incarnation((uint64_t{rank} + 1) * 0x9e3779b97f4a7c15);
  hello.set_remaining_ms(600'000);
  hello.set_host(NameOf(host));
  hello.set_memory_domain((uint64_t{host} + 1) * 0xbf58476d1ce4e5b9);
  hello.set_pid(1000 + rank % ranks_per_host);
  hello.set_address(AddressOf(host));
  hello.set_port(PortOf(rank));
  hello.set_relayed(!direct);
  v1::Profile& profile = *hello.mutable_profile();
  profile.set_protocol(proto::kProtocol);
  profile.set_version("simulated");
  for (const char* name : {"MUSTER_TRANSPORT", "MUSTER_ALGO"}) {
    v1::Setting& setting = *profile.add_agreed();
    setting.set_name(name);
    setting.set_value("auto");
  }
  return hello;
}

std::string Cluster::HostList() const {
  return absl::StrFormat("sim-[%07d-%07d]:%d", 0, hosts() - 1, ranks_per_host);
}

proto::ClusterTable Cluster::Table() const {
  proto::ClusterTable table;
  for (uint32_t host = 0; host < hosts(); ++host) {
    table.hosts.push_back({NameOf(host), AddressOf(host), static_cast<int32_t>(host)});
  }
  for (uint32_t rank = 0; rank < ranks; ++rank) {
    table.host_of.push_back(rank / ranks_per_host);
    table.ports.push_back(PortOf(rank));
  }
  return table;
}

std::string OnWire(const v1::Frame& frame, uint32_t stream) {
  const std::string payload = frame.SerializeAsString();
  const proto::FrameHeader header = proto::EncodeHeader(payload.size(), stream);
  return std::string(header.data(), header.size()) + payload;
}

bool TakeFrame(absl::string_view& bytes, absl::string_view& payload) {
  uint32_t length = 0;
  if (bytes.size() < sizeof(proto::FrameHeader)) return false;
  std::memcpy(&length, bytes.data(), sizeof(length));
  if (bytes.size() - sizeof(proto::FrameHeader) < length) return false;
  payload = bytes.substr(sizeof(proto::FrameHeader), length);
  bytes.remove_prefix(sizeof(proto::FrameHeader) + length);
  return true;
}

void Require(bool ok, const char* what) {
  if (!ok) throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace muster::cli::bootstrap
