# Where reports are kept: a daemon's state directory, and a user's folder.
cc_library(
    name = "archive",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/cli/query:__pkg__",
        "//client/cli/run:__pkg__",
        "//client/comm:__pkg__",
        "//client/job:__pkg__",
        "//daemon/admin:__pkg__",
        "//daemon/agent:__pkg__",
        "//daemon/lobby:__pkg__",
        "//daemon/observer:__subpackages__",
        "//daemon/root:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//config:file",
        "//proto:store_proto",
        "//proto:wire_proto",
        "//proto/history",
        "//proto/net",
        "//proto/report",
        "//proto/wire:clock",
        "//proto/wire:timeouts",
        "//third_party:absl",
    ],
)
