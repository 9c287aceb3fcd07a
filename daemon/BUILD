cc_binary(
    name = "musterd",
    srcs = ["musterd.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//config:file",
        "//daemon/admin:grpc_server",
        "//daemon/admin:metrics",
        "//daemon/admin:pages",
        "//daemon/admin:peers",
        "//daemon/agent",
        "//daemon/agent:listeners",
        "//daemon/agent:log",
        "//daemon/agent:systemd",
        "//proto/report",
        "//third_party:absl",
        "//third_party:cli11",
    ],
)
