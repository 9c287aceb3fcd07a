cc_test(
    name = "agent_test",
    size = "small",
    srcs = ["agent_test.cc"],
    deps = [
        "//daemon/agent:record",
        "//daemon/agent:store",
        "//daemon/agent:witness",
        "//third_party:gtest",
    ],
)
