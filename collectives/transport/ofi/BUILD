cc_library(
    name = "efa_sysfs",
    srcs = [
        "efa_host.cc",
        "efa_sysfs.cc",
    ],
    hdrs = [
        "efa_host.h",
        "efa_sysfs.h",
    ],
    linkopts = ["-ldl"],
    visibility = [
        "//client:__subpackages__",
        "//collectives:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//collectives:call",
        "//third_party:absl",
    ],
)

# Needs the headers of libfabric and hwloc, and links neither.
cc_library(
    name = "ofi",
    srcs = glob(
        ["*.cc"],
        exclude = ["efa_*"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["efa_*"],
    ),
    linkopts = ["-pthread"],
    visibility = [
        "//client:__subpackages__",
        "//collectives:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":efa_sysfs",
        "//collectives:call",
        "//collectives/transport",
        "//third_party:absl",
    ],
)
