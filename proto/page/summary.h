// What a job's own page and its row in the overview both say of it.
#pragma once

#include "proto/page/fields.h"
#include "proto/report.pb.h"

namespace muster::page {

// Sets "job", "which" (its step, attempt and init), "state", "tone" (a CSS class for the state),
// "headline", "program", "user", "size", "started" and "elapsed".
Fields Summary(const v1::Report& report);

}  // namespace muster::page
