cc_test(
    name = "rendezvous_test",
    srcs = [
        "messages.h",
        "root_test.cc",
        "simulation_test.cc",
    ],
    deps = [
        "//daemon/rendezvous",
        "//third_party:gtest",
    ],
)
