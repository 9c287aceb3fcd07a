cc_library(
    name = "links",
    srcs = [
        "link_table.cc",
        "waiter.cc",
    ],
    hdrs = [
        "counter.h",
        "link_table.h",
        "waiter.h",
    ],
    visibility = [
        "//collectives/planning:__pkg__",
        "//collectives/runtime:__pkg__",
    ],
    deps = [
        "//collectives:call",
        "//collectives/transport",
        "//collectives/transport:factory",
        "//collectives/transport/ofi",
        "//collectives/transport/shm:allocation",
        "//third_party:absl",
    ],
)
