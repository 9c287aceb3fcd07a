cc_library(
    name = "topology",
    srcs = ["ring_graph.cc"],
    hdrs = ["ring_graph.h"],
    visibility = [
        "//client:__subpackages__",
        "//collectives/algorithms:__pkg__",
        "//collectives/planning:__pkg__",
        "//collectives/runtime:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//collectives:call",
        "//third_party:absl",
    ],
)
