cc_test(
    name = "history_test",
    size = "small",
    srcs = ["history_test.cc"],
    deps = [
        "//client/cli/run:last_words",
        "//proto/history",
        "//proto/process",
        "//proto/report",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)
