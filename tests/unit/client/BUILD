cc_test(
    name = "client_test",
    size = "small",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//client/core",
        "//client/runtime",
        "//proto/report",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)
