# Pure: the lobby and the node of an elastic job.
cc_library(
    name = "core",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/job:__pkg__",
        "//daemon/lobby:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//config:address",
        "//config:hosts",
        "//config:limits",
        "//config:log_level",
        "//proto:lobby_proto",
        "//proto/history",
        "//proto/net:target",
        "//proto/report",
        "//proto/wire:clock",
        "//proto/wire:timeouts",
        "//third_party:absl",
    ],
)
