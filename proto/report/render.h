// The three forms of a report: a log line, text for a terminal, and JSON.
#pragma once

#include <string>

#include "proto/report.pb.h"

namespace muster::proto {

// The renderers take any report, also one from a peer.

// "ranks 3,6-7 on n[1-2]", or as much of that as is known.
std::string Who(const std::string& ranks,
                const google::protobuf::RepeatedPtrField<std::string>& hosts);
// "Rank 3 on n1 has gone silent".
std::string Headline(const v1::Finding& finding);

// One line of bounded length, without a newline:
//   never_connected (EI0015): ranks 3,6-7 on n[1-2] (observed): DETAIL; LABEL: TEXT; next: NEXT
std::string RenderLine(const v1::Finding& finding);
// At most 24 lines, each with its newline.
std::string RenderText(const v1::Report& report, bool colour = false);
// One line, without a newline.
std::string RenderJson(const v1::Report& report);

}  // namespace muster::proto
