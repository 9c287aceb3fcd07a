// The records of one user's jobs, which need no daemon. The folder may be on a file system that
// many hosts share, and that is slow or hangs.
#pragma once

#include <list>
#include <memory>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "proto/store.pb.h"
#include "proto/wire/clock.h"

namespace muster::archive {

// Writes on a thread that lasts only while there is something to write, and removes the oldest
// records past a limit. Any thread may use it.
class FolderWriter {
 public:
  // `desk` is that of this process, by which readers on this host tell that a live run still is.
  explicit FolderWriter(std::string directory, std::string desk = "");

  // Replaces the record of that run.
  void Write(const v1::Bulletin& bulletin) const;
  // For the copy of another host's report, which counts only if that host has another folder.
  void WriteIfAbsent(const v1::Report& report) const;
  // For a wrapper's report on its rank. Only a run's first few are kept, so that a large job does
  // not fill the folder.
  void WriteIfEarly(const v1::Report& report, uint32_t rank) const;
  // Removes what was last given to Write, if that is on a live run and nobody has replaced it.
  void Withdraw() const;
  // Waits for the writes so far, and returns the outcome of the last.
  absl::Status Wait(Duration limit) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// The runs in the folder. One that is live on this host is left out if its desk is among `desks`,
// since the desk knows better, and is otherwise lost; so is one elsewhere whose news is overdue.
std::list<v1::Record> ReadFolder(const std::string& directory, const std::set<std::string>& desks);

}  // namespace muster::archive
