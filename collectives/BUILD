# The public face of collectives/. docs/collectives.md lists the layers under it.

cc_library(
    name = "call",
    srcs = [
        "call.cc",
        "operation.cc",
        "validation.cc",
    ],
    hdrs = [
        "call.h",
        "flight.h",
        "operation.h",
        "options.h",
        "validation.h",
    ],
    visibility = [
        "//client:__subpackages__",
        "//collectives:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//config:log_level",
        "//third_party:absl",
    ],
)

cc_library(
    name = "engine_interface",
    hdrs = ["engine.h"],
    visibility = ["//collectives/runtime:__pkg__"],
    deps = [
        ":call",
        "//third_party:absl",
    ],
)

cc_library(
    name = "engine",
    hdrs = ["engine.h"],
    visibility = [
        "//client:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":call",
        "//collectives/runtime",
        "//third_party:absl",
    ],
)
