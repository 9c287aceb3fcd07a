package(default_visibility = [
    "//client/cli:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "edges",
    srcs = ["edges.cc"],
    hdrs = ["edges.h"],
    deps = [
        "//proto:report_proto",
        "//proto/report",
        "//third_party:absl",
    ],
)

cc_library(
    name = "preflight",
    srcs = [
        "preflight.cc",
        "prober.cc",
        "prober.h",
    ],
    hdrs = ["preflight.h"],
    deps = [
        ":edges",
        "//client:headers",
        "//client/capi",
        "//client/cli:command",
        "//collectives/transport/ofi",
        "//collectives/transport/ofi:efa_sysfs",
        "//config:address",
        "//proto/report",
        "//third_party:absl",
    ],
)
