// The tests that every transport must pass. Instantiate both with INSTANTIATE_TEST_SUITE_P.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "tests/unit/collectives/cluster.h"

namespace muster::collectives {

// The contract of Link.
class TransportSuite : public testing::TestWithParam<Medium> {};

// Engines over those links, against the reference.
class CollectiveSuite : public testing::TestWithParam<Medium> {};

// Runs the call on all ranks, and expects the reference's bits, with nothing else written. Odd
// ranks run it in place, or with `flip` even ones.
void ExpectLikeReference(Cluster& cluster, const Signature& signature, bool flip = false);

// Polls for up to a minute.
bool Eventually(const std::function<bool()>& condition);

}  // namespace muster::collectives
