// Writes the page of `muster why --html`.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "proto/wire.pb.h"

namespace muster::cli {

// Replaces `path` with a file that only this user can read, since a page may hold secrets. On an
// error, which is InvalidArgument and names `path`, what was there is kept.
absl::Status WritePage(const std::string& path, const v1::Report& report,
                       const v1::Picture& picture);

}  // namespace muster::cli
