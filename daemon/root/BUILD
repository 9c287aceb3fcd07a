package(default_visibility = [
    "//client:__subpackages__",
    "//daemon:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "root_info",
    srcs = ["root_info.cc"],
    hdrs = ["root_info.h"],
    deps = [
        "//config:address",
        "//daemon/net",
        "//third_party:absl",
    ],
)

cc_library(
    name = "server",
    srcs = ["server.cc"],
    hdrs = ["server.h"],
    deps = [
        "//config:address",
        "//config:settings",
        "//daemon/net",
        "//daemon/rendezvous",
    ],
)

cc_library(
    name = "embedded",
    srcs = ["embedded.cc"],
    hdrs = ["embedded.h"],
    deps = [":server"],
)
