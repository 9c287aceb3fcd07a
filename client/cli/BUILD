package(default_visibility = [
    "//client/cli:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "command",
    srcs = ["command.cc"],
    hdrs = ["command.h"],
    deps = [
        "//proto:report",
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
        ":doctor",
        ":run",
        "//client/cli/bench",
        "//client/cli/bootstrap",
        "//client/cli/preflight",
        "//client/cli/query",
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

cc_library(
    name = "check",
    hdrs = ["check.h"],
)

cc_library(
    name = "doctor",
    srcs = ["doctor.cc"],
    hdrs = ["doctor.h"],
    deps = [
        ":check",
        ":command",
        ":fabric_checks",
        "//client/cli/query:finder",
        "//config:address",
        "//config:settings",
        "//daemon/net",
        "//proto:report",
        "//third_party:absl",
    ],
)

cc_library(
    name = "fabric_checks",
    srcs = ["fabric_checks.cc"],
    hdrs = ["fabric_checks.h"],
    deps = [
        ":check",
        "//collectives/transport/ofi",
        "//collectives/transport/ofi:efa_sysfs",
        "//config:settings",
        "//third_party:absl",
    ],
)

cc_library(
    name = "run",
    srcs = glob([
        "run*.cc",
        "run_*.h",
    ]),
    hdrs = ["run.h"],
    deps = [
        ":command",
        "//client:muster",
        "//config:settings",
        "//daemon/net",
        "//daemon/root:embedded",
        "//proto:rank_set",
        "//proto:report",
        "//third_party:absl",
    ],
)
