package(default_visibility = [
    "//collectives:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "transport",
    hdrs = [
        "fd.h",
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
