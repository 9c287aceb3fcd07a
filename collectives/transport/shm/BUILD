cc_library(
    name = "shm",
    srcs = [
        "handoff.h",
        "shm.cc",
    ],
    hdrs = ["shm.h"],
    visibility = ["//collectives/transport:__pkg__"],
    deps = [
        "//collectives:call",
        "//collectives/transport",
        "//third_party:absl",
    ],
)
