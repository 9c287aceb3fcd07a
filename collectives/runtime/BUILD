cc_library(
    name = "runtime",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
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
