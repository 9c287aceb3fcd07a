package(default_visibility = [
    "//collectives:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "transport",
    hdrs = [
        "fd.h",
        "mapping.h",
        "system_error.h",
        "transport.h",
    ],
    visibility = [
        "//client:__subpackages__",
        "//collectives:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//collectives:call",
        "//third_party:absl",
    ],
)

cc_library(
    name = "factory",
    srcs = [
        "factory.cc",
        "shm.cc",
        "shm.h",
        "tcp.cc",
        "tcp.h",
    ],
    hdrs = ["factory.h"],
    deps = [
        ":transport",
        "//collectives:call",
        "//collectives/transport/ofi",
        "//third_party:absl",
    ],
)
