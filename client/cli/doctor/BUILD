cc_library(
    name = "doctor",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//client/cli:command",
        "//client/cli/query:finder",
        "//collectives/transport/ofi",
        "//collectives/transport/ofi:efa_sysfs",
        "//config:settings",
        "//proto/net",
        "//proto/report",
        "//third_party:absl",
    ],
)
