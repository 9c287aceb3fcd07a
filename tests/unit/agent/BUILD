cc_test(
    name = "agent_test",
    size = "small",
    srcs = ["agent_test.cc"],
    deps = [
        "//daemon/agent:report_archive",
        "//daemon/agent:witness",
        "//proto/archive",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)
