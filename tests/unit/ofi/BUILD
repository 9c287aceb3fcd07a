cc_test(
    name = "strict_fabric_test",
    size = "small",
    srcs = [
        "scoped_variable.h",
        "strict_fabric_test.cc",
    ],
    data = ["//tests/strict_fabric:libfabric.so.1"],
    env = {"LD_LIBRARY_PATH": "tests/strict_fabric"},
    deps = [
        "//collectives/transport/ofi",
        "//third_party:gtest",
    ],
)
