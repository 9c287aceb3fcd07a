// The collectives written as plainly as possible, for all ranks in one place. It shares no code
// with the engine, and is the oracle of its tests.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "collectives/call.h"

namespace muster::collectives {

using Bytes = std::vector<std::byte>;

// One element of a floating type; storing rounds to the nearest.
void StoreElement(DataType type, double value, Bytes& buffer, size_t index);
double LoadElement(DataType type, const Bytes& buffer, size_t index);

// An input for each rank, empty where it has none. Floating values are ones whose reduction is
// exact in any order, and integers have all their bits random.
std::vector<Bytes> MakeInputs(const Signature& signature, int size);

// Every pair of a type and an operator that all ranks apply alike.
std::vector<std::pair<DataType, Op>> EveryReduction();

// Each rank's output; empty where it has none.
std::vector<Bytes> Reference(const Signature& signature, const std::vector<Bytes>& inputs);

}  // namespace muster::collectives
