// Reports as HTML pages. A page runs no script and loads nothing. The renderers take any report and
// any picture, also from a peer, and bound how much of them they show.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "proto/wire.pb.h"

namespace muster::page {

enum class Medium : uint8_t {
  kFile,
  kServed,  // The page links to the overview, and reloads itself until the job has ended.
};

// `picture` may be empty, or have only some of its parts.
std::string RenderJob(const v1::Report& report, const v1::Picture& picture, Medium medium);

// The jobs and the hosts that the daemon `daemon_name` knows. Each job links to the relative URL
// "job?name=...", with the further arguments step, attempt, init and run.
std::string RenderOverview(const google::protobuf::RepeatedPtrField<v1::Report>& reports,
                           absl::string_view daemon_name);

}  // namespace muster::page
