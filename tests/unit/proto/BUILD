cc_test(
    name = "proto_test",
    size = "small",
    srcs = ["report_test.cc"],
    deps = [
        "//proto/report",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)
