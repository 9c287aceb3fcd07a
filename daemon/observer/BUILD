cc_binary(
    name = "muster-observer",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//config:file",
        "//config:settings",
        "//daemon/observer/core",
        "//proto:observer_proto",
        "//proto/archive",
        "//proto/history",
        "//proto/journal",
        "//proto/net",
        "//proto/process",
        "//proto/report",
        "//third_party:absl",
    ],
)
