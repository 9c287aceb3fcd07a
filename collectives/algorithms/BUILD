cc_library(
    name = "buffer",
    hdrs = ["buffer.h"],
    visibility = ["//collectives/kernels:__pkg__"],
)

cc_library(
    name = "choice",
    hdrs = ["choice.h"],
    visibility = [
        "//collectives/planning:__pkg__",
        "//collectives/tuner:__pkg__",
        "//tests:__subpackages__",
    ],
)

cc_library(
    name = "schedule",
    srcs = [
        "across_hosts.cc",
        "all_reduce.cc",
        "schedule.cc",
        "schedule_builder.h",
    ],
    hdrs = ["schedule.h"],
    visibility = [
        "//collectives/planning:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":buffer",
        ":choice",
        "//collectives:call",
        "//collectives/topology",
        "//third_party:absl",
    ],
)

cc_library(
    name = "cost_model",
    srcs = ["cost_model.cc"],
    hdrs = ["cost_model.h"],
    # Ranks on unlike processors must round their costs alike.
    copts = ["-ffp-contract=off"],
    visibility = [
        "//collectives/planning:__pkg__",
        "//collectives/runtime:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":choice",
        ":schedule",
        "//collectives:call",
        "//collectives/topology",
    ],
)
