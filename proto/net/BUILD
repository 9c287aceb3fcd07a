package(default_visibility = [
    "//client:__subpackages__",
    "//daemon:__subpackages__",
    "//proto/archive:__pkg__",
    "//proto/journal:__pkg__",
    "//tests:__subpackages__",
])

cc_library(
    name = "ip",
    srcs = ["ip.cc"],
    hdrs = ["ip.h"],
    visibility = [
        "//client:__subpackages__",
        "//daemon:__subpackages__",
        "//proto/diagnosis:__pkg__",
        "//tests:__subpackages__",
    ],
)

cc_library(
    name = "root_info",
    srcs = ["root_info.cc"],
    hdrs = ["root_info.h"],
    deps = [
        ":net",
        "//config:address",
        "//third_party:absl",
    ],
)

# Framed, authenticated connections on an event loop: what roots, daemons and ranks all stand on.
cc_library(
    name = "net",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "ip.cc",
            "root_info.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "ip.h",
            "root_info.h",
            "target.h",
        ],
    ),
    deps = [
        ":ip",
        ":target",
        "//proto:wire_proto",
        "//proto/report",
        "//proto/wire:framing",
        "//proto/wire:timeouts",
        "//third_party:absl",
        "//third_party:asio",
        "//third_party:crypto",
    ],
)

cc_library(
    name = "target",
    hdrs = ["target.h"],
)
