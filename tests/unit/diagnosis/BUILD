cc_test(
    name = "diagnosis_test",
    size = "small",
    srcs = ["diagnosis_test.cc"],
    deps = [
        "//collectives:call",
        "//proto/diagnosis",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)

cc_test(
    name = "pace_test",
    size = "small",
    srcs = ["pace_test.cc"],
    deps = [
        "//proto/diagnosis",
        "//third_party:gtest",
    ],
)
