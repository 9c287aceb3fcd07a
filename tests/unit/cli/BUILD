cc_test(
    name = "cli_test",
    size = "small",
    srcs = ["pattern_test.cc"],
    deps = [
        "//client/cli/bench:pattern",
        "//third_party:gtest",
    ],
)
