cc_test(
    name = "relay_test",
    size = "small",
    srcs = ["relay_test.cc"],
    deps = [
        "//daemon/relay",
        "//tests/unit/net:stepped_loop",
        "//third_party:gtest",
    ],
)
