cc_library(
    name = "runtime",
    srcs = [
        "batch.cc",
        "batch.h",
        "engine.cc",
        "executor.cc",
        "executor.h",
        "flight_recorder.h",
    ],
    visibility = ["//collectives:__pkg__"],
    deps = [
        "//collectives:call",
        "//collectives:engine_interface",
        "//collectives/algorithms:cost_model",
        "//collectives/kernels",
        "//collectives/links",
        "//collectives/planning",
        "//collectives/topology",
        "//collectives/transport",
        "//collectives/transport:factory",
        "//third_party:absl",
    ],
)
