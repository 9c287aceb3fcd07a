cc_library(
    name = "asker",
    hdrs = ["asker.h"],
    visibility = [
        "//daemon/lobby:__pkg__",
        "//daemon/root:__pkg__",
    ],
)

cc_library(
    name = "launch",
    hdrs = ["launch.h"],
    visibility = ["//daemon/root:__pkg__"],
    deps = ["//proto:wire_proto"],
)

# Pure: events and the time in, effects out.
cc_library(
    name = "core",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "asker.h",
            "launch.h",
        ],
    ),
    visibility = [
        "//daemon/root:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":asker",
        ":launch",
        "//config:hosts",
        "//config:limits",
        "//config:log_level",
        "//config:settings",
        "//proto:wire_proto",
        "//proto/diagnosis",
        "//proto/history",
        "//proto/net:ip",
        "//proto/report",
        "//proto/wire:cluster_table",
        "//proto/wire:framing",
        "//proto/wire:timeouts",
        "//third_party:absl",
    ],
)
