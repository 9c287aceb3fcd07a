package(default_visibility = [
    "//collectives:__subpackages__",
    "//tests:__subpackages__",
])

USERS = [
    "//client:__subpackages__",
    "//collectives:__subpackages__",
    "//tests:__subpackages__",
]

cc_library(
    name = "call",
    srcs = ["call.cc"],
    hdrs = [
        "call.h",
        "choice.h",
        "flight.h",
        "options.h",
    ],
    visibility = USERS,
    deps = ["//third_party:absl"],
)

cc_library(
    name = "engine",
    hdrs = ["engine.h"],
    visibility = USERS,
    deps = [":call"],
)
