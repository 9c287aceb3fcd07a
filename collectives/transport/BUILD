cc_library(
    name = "transport",
    hdrs = [
        "containing.h",
        "fd.h",
        "mapping.h",
        "system_error.h",
        "transport.h",
    ],
    visibility = [
        "//collectives/links:__pkg__",
        "//collectives/runtime:__pkg__",
        "//collectives/transport:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//collectives:call",
        "//third_party:absl",
    ],
)

cc_library(
    name = "factory",
    srcs = ["factory.cc"],
    hdrs = ["factory.h"],
    visibility = [
        "//collectives/links:__pkg__",
        "//collectives/runtime:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":transport",
        "//collectives:call",
        "//collectives/transport/ofi",
        "//collectives/transport/shm",
        "//collectives/transport/tcp",
        "//third_party:absl",
    ],
)
