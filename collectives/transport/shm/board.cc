#include "collectives/transport/shm/board.h"

#include <memory>
#include <utility>

namespace muster::collectives {

void Board::Open(Fd file, Mapping memory) {
  start_ = memory.data();
  share_ = {.bytes = {start_, kBytes},
            .allocation = std::make_shared<Allocation>(std::move(file), std::move(memory)),
            .index = kBoardIndex,
            .serial = 1};
}

std::byte* Board::Take() {
  for (Readers& readers : places_) {
    while (!readers.empty() && Handoff::Freed(*readers.back().consumed) >= readers.back().slot) {
      readers.pop_back();
    }
    if (!readers.empty()) continue;
    readers_ = &readers;
    return PlaceOf(readers);
  }
  return nullptr;
}

}  // namespace muster::collectives
