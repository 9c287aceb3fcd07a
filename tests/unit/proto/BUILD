cc_test(
    name = "proto_test",
    size = "small",
    srcs = [
        "fleet_test.cc",
        "report_test.cc",
    ],
    deps = [
        "//proto/report",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)
