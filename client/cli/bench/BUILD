package(default_visibility = [
    "//client/cli:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "pattern",
    srcs = ["pattern.cc"],
    hdrs = ["pattern.h"],
    deps = [
        "//client:headers",
        "//third_party:absl",
    ],
)

cc_library(
    name = "bench",
    srcs = [
        "bench.cc",
        "trial.cc",
        "trial.h",
    ],
    hdrs = ["bench.h"],
    deps = [
        ":pattern",
        "//client:headers",
        "//client/capi",
        "//client/cli:command",
        "//proto/report",
        "//third_party:absl",
    ],
)
