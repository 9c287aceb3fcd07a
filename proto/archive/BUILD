# The reports that a daemon has stored, which the CLI can also read without the daemon.
cc_library(
    name = "archive",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/cli/query:__pkg__",
        "//client/cli/run:__pkg__",
        "//daemon/admin:__pkg__",
        "//daemon/agent:__pkg__",
        "//daemon/observer:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//config:file",
        "//proto:store_proto",
        "//proto:wire_proto",
        "//proto/net",
        "//proto/report",
        "//third_party:absl",
    ],
)
