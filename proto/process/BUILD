# What the system tells of this process and its cgroup, for reports.
cc_library(
    name = "process",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client:__subpackages__",
        "//daemon:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto:wire_proto",
        "//proto/report",
        "//third_party:absl",
    ],
)
