package(default_visibility = ["//daemon:__pkg__"])

cc_library(
    name = "bridge",
    hdrs = ["bridge.h"],
    deps = ["//daemon/agent"],
)

cc_library(
    name = "tls",
    srcs = ["tls.cc"],
    hdrs = ["tls.h"],
    deps = [
        "//daemon/rpc",
        "//proto/net",
        "//third_party:absl",
        "//third_party:crypto",
    ],
)

cc_library(
    name = "peers",
    srcs = ["peers.cc"],
    hdrs = ["peers.h"],
    deps = [
        ":tls",
        "//config:address",
        "//daemon/agent:log",
        "//daemon/agent:queries",
        "//daemon/rpc",
        "//proto/wire:framing",
        "//third_party:absl",
    ],
)

cc_library(
    name = "grpc_server",
    srcs = ["grpc_server.cc"],
    hdrs = ["grpc_server.h"],
    deps = [
        ":bridge",
        ":tls",
        "//daemon/agent:config",
        "//daemon/agent:listeners",
        "//daemon/agent:log",
        "//daemon/rpc",
        "//proto:admin_proto",
        "//proto/archive",
        "//third_party:absl",
    ],
)

cc_library(
    name = "http_server",
    srcs = ["http_server.cc"],
    hdrs = ["http_server.h"],
    deps = [
        "//config:address",
        "//daemon/agent:listeners",
        "//daemon/agent:log",
        "//proto/net",
        "//third_party:absl",
        "//third_party:asio",
        "//third_party:boost",
    ],
)

cc_library(
    name = "pages",
    srcs = ["pages.cc"],
    hdrs = ["pages.h"],
    deps = [
        ":bridge",
        ":http_server",
        "//config:address",
        "//proto/page",
        "//third_party:absl",
    ],
)

cc_library(
    name = "metrics",
    srcs = ["metrics.cc"],
    hdrs = ["metrics.h"],
    deps = [
        ":bridge",
        ":http_server",
        "//config:address",
        "//proto/report",
        "//third_party:absl",
        "//third_party:prometheus",
    ],
)
