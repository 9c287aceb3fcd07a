cc_library(
    name = "wiring",
    srcs = [
        "queries.cc",
        "wiring.cc",
    ],
    hdrs = [
        "queries.h",
        "wiring.h",
    ],
    deps = [
        "//config:address",
        "//daemon/lobby/core",
        "//proto/archive",
        "//proto/history",
        "//proto/net",
    ],
)

cc_library(
    name = "node_shell",
    srcs = ["node_shell.cc"],
    hdrs = ["node_shell.h"],
    visibility = [
        "//client/job:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":wiring",
        "//config:hosts",
        "//config:settings",
        "//proto/net",
        "//proto/report",
    ],
)

cc_library(
    name = "hosted",
    srcs = ["hosted.cc"],
    hdrs = ["hosted.h"],
    visibility = ["//daemon/agent:__pkg__"],
    deps = [
        ":wiring",
        "//daemon/root/core:asker",
        "//proto/net",
        "//proto/report",
        "//third_party:absl",
    ],
)
