cc_library(
    name = "planning",
    srcs = [
        "planner.cc",
        "step_cursor.cc",
    ],
    hdrs = [
        "plan.h",
        "planner.h",
        "step_cursor.h",
    ],
    visibility = ["//collectives/runtime:__pkg__"],
    deps = [
        "//collectives:call",
        "//collectives/algorithms:choice",
        "//collectives/algorithms:cost_model",
        "//collectives/algorithms:schedule",
        "//collectives/kernels",
        "//collectives/links",
        "//collectives/topology",
        "//collectives/tuner",
        "//third_party:absl",
    ],
)
