cc_library(
    name = "runtime",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["daemon_socket.h"],
    ),
    visibility = [
        "//client/capi:__pkg__",
        "//client/comm:__pkg__",
        "//client/job:__pkg__",
        "//client/links:__pkg__",
        "//client/observe:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":daemon_socket",
        "//client:headers",
        "//client/core",
        "//collectives:call",
        "//collectives/transport/ofi:efa_sysfs",
        "//config:log_level",
        "//config:settings",
        "//proto:wire_proto",
        "//proto/net",
        "//proto/net:root_info",
        "//proto/process",
        "//proto/report",
        "//proto/wire:cluster_table",
        "//proto/wire:framing",
        "//third_party:absl",
        "//third_party:spdlog",
    ],
)

cc_library(
    name = "daemon_socket",
    hdrs = ["daemon_socket.h"],
    visibility = [
        "//client/cli/run:__pkg__",
        "//client/comm:__pkg__",
        "//client/links:__pkg__",
    ],
    deps = ["//config:settings"],
)
