#include "config/derived_ports.h"

#include "absl/strings/str_cat.h"
#include "config/text.h"

namespace muster::config {

std::vector<uint16_t> DerivePorts(const Settings& settings, absl::string_view master_port,
                                  PortBlocks range) {
  constexpr int kBlock = 4;
  uint32_t hash = 2166136261U;  // FNV-1a.
  for (const char c : absl::StrCat(settings.job, "\n", settings.step, "\n", master_port)) {
    hash = (hash ^ static_cast<unsigned char>(c)) * 16777619U;
  }
  int first = range.first + (static_cast<int>(hash % range.blocks) * kBlock);
  if (ParseInteger(master_port, first, first + kBlock - 1).ok()) {
    first += first == range.first ? kBlock : -kBlock;
  }
  std::vector<uint16_t> ports;
  for (int port = first; port < first + kBlock; ++port) ports.push_back(port);
  return ports;
}

}  // namespace muster::config
