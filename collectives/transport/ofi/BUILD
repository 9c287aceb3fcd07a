cc_library(
    name = "efa_sysfs",
    srcs = ["efa_sysfs.cc"],
    hdrs = ["efa_sysfs.h"],
    visibility = [
        "//client:__subpackages__",
        "//collectives:__subpackages__",
        "//tests:__subpackages__",
    ],
)
