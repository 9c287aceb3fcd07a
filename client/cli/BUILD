package(default_visibility = [
    "//client/cli:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "command",
    srcs = ["command.cc"],
    hdrs = ["command.h"],
    deps = [
        "//proto/report",
        "//third_party:absl",
    ],
)

cc_library(
    name = "completion",
    srcs = ["completion.cc"],
    hdrs = ["completion.h"],
    deps = [
        ":command",
        "//third_party:absl",
    ],
)

cc_library(
    name = "commands",
    srcs = ["commands.cc"],
    hdrs = ["commands.h"],
    deps = [
        ":command",
        ":completion",
        "//client/cli/bench",
        "//client/cli/bootstrap",
        "//client/cli/doctor",
        "//client/cli/preflight",
        "//client/cli/query",
        "//client/cli/run",
    ],
)

# Every rank under `muster run` starts this, so it links neither gRPC nor libfabric.
cc_binary(
    name = "muster",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":command",
        ":commands",
        "//client:headers",
        "//config:text",
        "//third_party:absl",
        "//third_party:cli11",
    ],
)
