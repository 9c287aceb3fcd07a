cc_test(
    name = "proto_test",
    size = "small",
    srcs = ["report_test.cc"],
    deps = [
        "//proto:rank_set",
        "//proto:report",
        "//third_party:gtest",
    ],
)
