USERS = [
    "//client:__subpackages__",
    "//collectives/links:__pkg__",
    "//collectives/transport:__pkg__",
    "//tests:__subpackages__",
]

cc_library(
    name = "efa_sysfs",
    srcs = ["efa_sysfs.cc"],
    hdrs = ["efa_sysfs.h"],
    visibility = USERS,
    deps = [
        "//collectives:call",
        "//third_party:absl",
    ],
)

# Needs the headers of libfabric and rdma-core, and links neither.
cc_library(
    name = "ofi",
    srcs = glob(
        ["*.cc"],
        exclude = ["efa_sysfs.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["efa_sysfs.h"],
    ),
    linkopts = [
        "-ldl",
        "-pthread",
    ],
    visibility = USERS,
    deps = [
        ":efa_sysfs",
        "//collectives:call",
        "//collectives/transport",
        "//third_party:absl",
    ],
)
