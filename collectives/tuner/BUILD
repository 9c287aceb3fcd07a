package(default_visibility = [
    "//collectives:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "abi",
    hdrs = ["abi.h"],
)

cc_library(
    name = "tuner",
    srcs = [
        "plugin.cc",
        "tuner.cc",
    ],
    hdrs = [
        "plugin.h",
        "tuner.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        ":abi",
        "//collectives:call",
        "//collectives/algorithms:choice",
        "//third_party:absl",
    ],
)
