cc_test(
    name = "cli_test",
    size = "small",
    srcs = [
        "job_filter_test.cc",
        "pattern_test.cc",
    ],
    deps = [
        "//client/cli/bench:pattern",
        "//client/cli/query:job_filter",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)
