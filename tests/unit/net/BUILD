cc_library(
    name = "stepped_loop",
    testonly = True,
    hdrs = ["stepped_loop.h"],
    visibility = ["//tests/unit:__subpackages__"],
    deps = [
        "//proto/net",
        "//third_party:gtest",
    ],
)

cc_test(
    name = "net_test",
    size = "small",
    srcs = glob(["*.cc"]),
    deps = [
        ":stepped_loop",
        "//proto/net",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)
