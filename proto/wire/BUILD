package(default_visibility = [
    "//client:__subpackages__",
    "//daemon:__subpackages__",
    "//proto/archive:__pkg__",
    "//proto/diagnosis:__pkg__",
    "//proto/history:__pkg__",
    "//proto/net:__pkg__",
    "//tests:__subpackages__",
])

cc_library(
    name = "clock",
    hdrs = ["clock.h"],
)

cc_library(
    name = "framing",
    srcs = ["framing.cc"],
    hdrs = ["framing.h"],
    deps = [
        ":quiet_parse",
        "//proto:wire_proto",
        "//third_party:absl",
    ],
)

cc_library(
    name = "cluster_table",
    srcs = ["cluster_table.cc"],
    hdrs = ["cluster_table.h"],
    deps = [
        "//config:limits",
        "//proto:wire_proto",
        "//third_party:absl",
    ],
)

cc_library(
    name = "timeouts",
    hdrs = ["timeouts.h"],
    deps = [
        ":clock",
        "//config:limits",
    ],
)

cc_library(
    name = "quiet_parse",
    hdrs = ["quiet_parse.h"],
    deps = [
        "//third_party:absl",
        "//third_party:protobuf",
    ],
)
