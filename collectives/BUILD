package(default_visibility = [
    "//collectives:__subpackages__",
    "//tests:__subpackages__",
])

USERS = [
    "//client:__subpackages__",
    "//collectives:__subpackages__",
    "//tests:__subpackages__",
]

cc_library(
    name = "call",
    srcs = ["call.cc"],
    hdrs = [
        "call.h",
        "choice.h",
        "flight.h",
        "options.h",
    ],
    visibility = USERS,
    deps = ["//third_party:absl"],
)

cc_library(
    name = "ring_graph",
    srcs = ["ring_graph.cc"],
    hdrs = ["ring_graph.h"],
    visibility = USERS,
    deps = [
        ":call",
        "//third_party:absl",
    ],
)

cc_library(
    name = "schedule",
    srcs = [
        "all_reduce.cc",
        "schedule.cc",
        "schedule_builder.h",
    ],
    hdrs = ["schedule.h"],
    deps = [
        ":call",
        ":ring_graph",
    ],
)

cc_library(
    name = "cost_model",
    srcs = ["cost_model.cc"],
    hdrs = ["cost_model.h"],
    # Ranks on unlike processors must round their costs alike.
    copts = ["-ffp-contract=off"],
    deps = [
        ":call",
        ":ring_graph",
        ":schedule",
    ],
)

cc_library(
    name = "reducer",
    srcs = ["reducer.cc"],
    hdrs = ["reducer.h"],
    copts = [
        "-fopenmp-simd",
        "-fno-trapping-math",
    ],
    deps = [
        ":call",
        ":schedule",
    ],
)

cc_library(
    name = "engine",
    srcs = [
        "batch.cc",
        "batch.h",
        "engine.cc",
        "executor.cc",
        "executor.h",
        "flight_recorder.h",
        "plan.h",
        "planner.cc",
        "planner.h",
        "ports.cc",
        "ports.h",
        "waiter.cc",
        "waiter.h",
        "walk.cc",
        "walk.h",
    ],
    hdrs = ["engine.h"],
    visibility = USERS,
    deps = [
        ":call",
        ":cost_model",
        ":reducer",
        ":ring_graph",
        ":schedule",
        "//collectives/transport",
        "//collectives/transport:factory",
        "//collectives/transport/ofi",
        "//collectives/tuner",
        "//third_party:absl",
    ],
)
