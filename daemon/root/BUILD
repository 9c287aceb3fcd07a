cc_library(
    name = "server",
    srcs = ["server.cc"],
    hdrs = ["server.h"],
    visibility = [
        "//daemon:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//config:address",
        "//config:settings",
        "//daemon/root/core",
        "//daemon/root/core:asker",
        "//daemon/root/core:launch",
        "//proto/net",
    ],
)

# The only part of //daemon that //client may see.
cc_library(
    name = "embedded",
    srcs = [
        "embedded.cc",
        "publisher.cc",
        "publisher.h",
    ],
    hdrs = ["embedded.h"],
    visibility = [
        "//client:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":server",
        "//config:settings",
        "//proto/archive",
        "//proto/journal",
        "//proto/net",
        "//proto/report",
        "//proto/wire:timeouts",
        "//third_party:absl",
    ],
)
