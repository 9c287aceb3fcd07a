cc_library(
    name = "relay",
    srcs = ["relay.cc"],
    hdrs = ["relay.h"],
    visibility = [
        "//daemon:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":trunk",
        "//proto/net",
        "//proto/wire:timeouts",
        "//third_party:absl",
    ],
)

# Pure: frames and the time in, frames out.
cc_library(
    name = "trunk",
    srcs = ["trunk.cc"],
    hdrs = ["trunk.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//proto/wire:clock",
        "//proto/wire:framing",
        "//proto/wire:timeouts",
    ],
)
