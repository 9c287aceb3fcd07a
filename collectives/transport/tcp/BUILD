cc_library(
    name = "tcp",
    srcs = ["tcp.cc"],
    hdrs = ["tcp.h"],
    visibility = ["//collectives/transport:__pkg__"],
    deps = [
        "//collectives:call",
        "//collectives/transport",
        "//third_party:absl",
    ],
)
