cc_library(
    name = "relay",
    srcs = ["relay.cc"],
    hdrs = ["relay.h"],
    visibility = [
        "//daemon:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto/net",
        "//third_party:absl",
    ],
)
