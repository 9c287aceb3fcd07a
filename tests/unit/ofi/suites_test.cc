// The suites of every transport, on libfabric. BUILD runs them once for each provider and each
// number of rails; TEST_PROVIDER names the provider, and the default is efa, on the emulated
// device.
#include "tests/unit/collectives/suites.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "collectives/transport/ofi/shared_fabric.h"

namespace muster::collectives {
namespace {

Medium Chosen() {
  const char* provider = std::getenv("TEST_PROVIDER");
  return {TransportKind::kOfi, provider != nullptr ? provider : "efa"};
}

// Each rank of a Cluster keeps its endpoints from test to test, as a process does from communicator
// to communicator, which saves opening them anew. The two ends of TransportSuite close theirs,
// except on EFA: libfabric 1.17 crashes at the address of an endpoint that the same process has
// closed, which only ranks that are threads can meet.
class KeptFabrics : public testing::Environment {
  void SetUp() override {
    if (GTEST_FLAG_GET(filter) != "Ofi/*") return;
    std::vector<std::string> hosts = {"0", "1", "2", "3", "4", "5", "6", "7"};
    if (Chosen().provider == "efa") hosts.insert(hosts.end(), {"end 0", "end 1"});
    for (const std::string& host : hosts) {
      const ofi::NicQuery query{
          .provider = Chosen().provider, .address = "127.0.0.1", .place = {.host = host}};
      fabrics_.push_back(ofi::ShareFabric(query).value());
    }
  }
  void TearDown() override { fabrics_.clear(); }

  std::vector<std::shared_ptr<ofi::SharedFabric>> fabrics_;
};
const auto* const kKeptFabrics = testing::AddGlobalTestEnvironment(new KeptFabrics);

INSTANTIATE_TEST_SUITE_P(Ofi, TransportSuite, testing::Values(Chosen()));
INSTANTIATE_TEST_SUITE_P(Ofi, CollectiveSuite, testing::Values(Chosen()));

}  // namespace
}  // namespace muster::collectives
