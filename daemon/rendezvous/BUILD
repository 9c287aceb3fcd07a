package(default_visibility = [
    "//daemon:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "table",
    srcs = ["table.cc"],
    hdrs = ["table.h"],
    visibility = [
        "//client:__subpackages__",
        "//daemon:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//config:settings",
        "//proto:wire_proto",
        "//third_party:absl",
    ],
)

# Pure: events and the time in, effects out.
cc_library(
    name = "rendezvous",
    srcs = glob(
        ["*.cc"],
        exclude = ["table.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["table.h"],
    ),
    deps = [
        ":table",
        "//config:hosts",
        "//config:settings",
        "//daemon/diagnosis",
        "//proto:framing",
        "//proto:report",
        "//third_party:absl",
    ],
)
